//! A folder of a bucket as a checkpoint's store. A commit is a put on condition that the manifest
//! is still the one that was there when the save began.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::sync::OnceLock;

use object_store::{ObjectMeta, ObjectStoreExt, PutMode, UpdateVersion};
use tensorwire_blocking_driver::{ErrorKind, ReadAt, Result, WriteOptions, Writer};

use super::location::{Location, if_found};
use crate::options::SaveOptions;
use crate::remote::{Remote, for_upload};
use crate::store::{Store, Stream, Upload};

#[derive(Debug)]
pub(crate) struct Bucket {
    folder: Location,
    /// The condition of the one save that this value serves.
    claimed: OnceLock<PutMode>,
}

impl Bucket {
    pub(crate) fn new(folder: Location) -> Self {
        Self { folder, claimed: OnceLock::new() }
    }

    fn meta(&self, name: &str) -> Result<Option<ObjectMeta>> {
        self.folder.join(name)?.call(|client, key| async move { if_found(client.head(&key).await) })
    }
}

impl Store for Bucket {
    fn is_remote(&self) -> bool {
        true
    }

    fn locate(&self, name: &str) -> PathBuf {
        self.folder.shown(name)
    }

    fn list(&self) -> Result<Vec<String>> {
        Ok(self.folder.list()?.unwrap_or_default())
    }

    fn folders(&self) -> Result<Vec<String>> {
        self.folder.folders()
    }

    fn head(&self, name: &str) -> Result<Option<u64>> {
        // Unlike the reply to a head, this one says why it was refused.
        Ok(self.folder.open(name)?.map(|object| object.size()))
    }

    fn get(&self, name: &str) -> Result<Option<(u64, Box<dyn Read>)>> {
        Ok(self.folder.open(name)?.map(|object| (object.size(), object.reader() as _)))
    }

    fn ranges(&self, name: &str) -> Result<Option<Box<dyn ReadAt>>> {
        Ok(self.folder.open(name)?.map(|object| Box::new(object) as _))
    }

    fn put(&self, name: &str, write: WriteOptions, save: &SaveOptions) -> Result<Box<dyn Upload>> {
        let writer = Writer::with_options(self.folder.create(name)?, for_upload(write))?;
        Ok(Box::new(Stream { writer, copies: save.copies, commit: |object| object.commit() }))
    }

    fn delete(&self, names: &[String]) -> Result<()> {
        self.folder.delete(names)
    }

    fn claim(&self, _: &str, name: &str, _: bool) -> Result<()> {
        self.folder.check_writable()?;
        let condition =
            self.meta(name)?.map_or(PutMode::Create, |ObjectMeta { e_tag, version, .. }| {
                PutMode::Update(UpdateVersion { e_tag, version })
            });
        self.claimed.set(condition).expect("a store serves one save");
        Ok(())
    }

    fn commit(&self, _: &str, name: &str, bytes: &[u8], _: bool) -> Result<bool> {
        let condition = self.claimed.get().expect("the save has begun").clone();
        let bytes = bytes.to_vec().into();
        let put = self.folder.join(name)?.call(|client, key| async move {
            client.put_opts(&key, bytes, condition.into()).await
        });
        match put {
            Err(error) if error.kind() == ErrorKind::Replaced => Ok(false),
            put => put.map(|_| true),
        }
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn scratch(&self) -> Result<File> {
        Ok(tempfile::tempfile()?)
    }
}
