//! A folder whose every call first asks a hook, and whose reads are counted.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fmt, ops};

use tensorwire_blocking_driver::{Event, Pace, ReadAt, Result, Summary, WriteOptions};

use crate::options::SaveOptions;
use crate::place::store_at;
use crate::store::{Store, Upload};

/// Is given the call's name, and for a commit is asked again with `"reply"` once that is done.
type Hook = dyn Fn(&str) -> Result<()> + Send + Sync;

#[derive(Clone)]
pub(super) struct Watched<T = Arc<dyn Store>> {
    inner: T,
    hook: Arc<Hook>,
    pub(super) fetched: Arc<AtomicU64>,
}

impl Watched {
    pub(super) fn new(
        folder: &Path,
        hook: impl Fn(&str) -> Result<()> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            inner: store_at(folder).unwrap(),
            hook: Arc::new(hook),
            fetched: Arc::default(),
        })
    }

    fn around<T>(&self, inner: T) -> Box<Watched<T>> {
        Box::new(Watched { inner, hook: self.hook.clone(), fetched: self.fetched.clone() })
    }

    fn call(&self, name: &str) -> Result<impl ops::Deref<Target = dyn Store>> {
        (self.hook)(name).map(|()| self.inner.clone())
    }
}

impl<T> fmt::Debug for Watched<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Watched")
    }
}

impl Store for Watched {
    fn is_remote(&self) -> bool {
        self.inner.is_remote()
    }

    fn locate(&self, name: &str) -> PathBuf {
        self.inner.locate(name)
    }

    fn list(&self) -> Result<Vec<String>> {
        self.call("list")?.list()
    }

    fn folders(&self) -> Result<Vec<String>> {
        self.call("list")?.folders()
    }

    fn head(&self, name: &str) -> Result<Option<u64>> {
        self.call("head")?.head(name)
    }

    fn get(&self, name: &str) -> Result<Option<(u64, Box<dyn Read>)>> {
        let found = self.call("get")?.get(name)?;
        Ok(found.inspect(|(len, _)| _ = self.fetched.fetch_add(*len, Relaxed)))
    }

    fn ranges(&self, name: &str) -> Result<Option<Box<dyn ReadAt>>> {
        Ok(self.call("ranges")?.ranges(name)?.map(|source| self.around(source) as _))
    }

    fn put(&self, name: &str, write: WriteOptions, save: &SaveOptions) -> Result<Box<dyn Upload>> {
        Ok(self.around(self.call("put")?.put(name, write, &save.clone().with_sync(false))?))
    }

    fn delete(&self, names: &[String]) -> Result<()> {
        names.chunks(1).try_for_each(|name| self.call("delete")?.delete(name))
    }

    fn claim(&self, claim: &str, name: &str, _: bool) -> Result<()> {
        self.call("claim")?.claim(claim, name, false)
    }

    fn commit(&self, claim: &str, name: &str, bytes: &[u8], _: bool) -> Result<bool> {
        let outcome = self.call("commit")?.commit(claim, name, bytes, false)?;
        self.call("reply").map(|_| outcome)
    }

    fn sync(&self) -> Result<()> {
        self.call("sync").map(drop)
    }

    fn scratch(&self) -> Result<File> {
        self.call("scratch")?.scratch()
    }
}

impl Upload for Watched<Box<dyn Upload>> {
    fn write(&mut self, event: Event<'_>) -> Result<()> {
        self.inner.write(event)
    }

    fn flush(&mut self) -> Result<()> {
        self.inner.flush()
    }

    fn finish(&mut self) -> Result<Summary> {
        (self.hook)("finish").and_then(|()| self.inner.finish())
    }
}

impl ReadAt for Watched<Box<dyn ReadAt>> {
    fn byte_len(&self) -> io::Result<u64> {
        self.inner.byte_len()
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.fetched.fetch_add(buffer.len() as u64, Relaxed);
        self.inner.read_exact_at(buffer, offset)
    }

    fn pace(&self) -> Pace {
        self.inner.pace()
    }
}
