//! One key of a service, and the requests that can be made about it.

use std::path::PathBuf;
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::path::Path as Key;
use tensorwire_blocking_driver::{Error, Result};

use super::process::{Process, Task};
use super::service::{Provider, Service};
use crate::place::has_settings;
use crate::store::error;

#[derive(Clone, Debug)]
pub(crate) struct Location {
    service: Arc<Service>,
    pub(super) key: Key,
    /// The URL, as errors may show it.
    shown: String,
}

impl Location {
    /// `rest` follows the scheme's `://`. A bucket's key is taken as it is, without decoding.
    pub(crate) fn new(scheme: &str, rest: &str, shown: String) -> Result<Self> {
        let malformed = |why: &str| error!(Misuse, "malformed URL: {why}").with_file(&shown);
        let provider = match scheme {
            "s3" => Provider::S3,
            "gs" => Provider::Google,
            "az" => Provider::Azure,
            _ => Provider::Web,
        };
        let (root, key) = if provider == Provider::Web {
            let url = url::Url::parse(&format!("{scheme}://{rest}"));
            let mut url = url.map_err(|cause| malformed(&cause.to_string()))?;
            let key = Key::from_url_path(url.path());
            url.set_path("");
            url.set_fragment(None);
            (url.into(), key)
        } else {
            let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
            let is_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
            if bucket.is_empty() || !bucket.chars().all(is_name) {
                return Err(malformed("it must start with a bucket's name, and hold no keys"));
            }
            if has_settings(key) {
                return Err(malformed("a bucket's takes no query; give storage options instead"));
            }
            (bucket.to_owned(), Key::parse(key))
        };
        let key = key.map_err(|_| {
            malformed("a part of its path is empty, . or .., or has a control character")
        })?;
        let shown = shown.trim_end_matches('/').to_owned();
        Ok(Self { service: Service::new(provider, root).into(), key, shown })
    }

    pub(super) fn is_web(&self) -> bool {
        self.service.provider == Provider::Web
    }

    pub(super) fn check_writable(&self) -> Result<()> {
        match self.is_web() {
            true => Err(self
                .locate(error!(Unsupported, "a web server can only be read; write to a bucket"))),
            false => Ok(()),
        }
    }

    pub(super) fn join(&self, name: &str) -> Result<Self> {
        if name.is_empty() {
            return Ok(self.clone());
        }
        let key = Key::parse(format!("{}/{name}", self.key));
        let key = key.map_err(|_| {
            error!(Misuse, "no object can have this name").with_file(self.shown(name))
        })?;
        Ok(Self { service: self.service.clone(), key, shown: format!("{}/{name}", self.shown) })
    }

    pub(super) fn parent(&self) -> (Self, String) {
        let mut parts = Vec::from_iter(self.key.parts());
        let Some(name) = parts.pop() else { return (self.clone(), String::new()) };
        let shown = self.shown.rsplit_once('/').map_or(&*self.shown, |(parent, _)| parent).into();
        (
            Self { service: self.service.clone(), key: Key::from_iter(parts), shown },
            name.as_ref().into(),
        )
    }

    pub(super) fn shown(&self, name: &str) -> PathBuf {
        if name.is_empty() { self.shown.clone() } else { format!("{}/{name}", self.shown) }.into()
    }

    pub(super) fn locate(&self, error: Error) -> Error {
        error.with_file(&self.shown)
    }

    /// Starts the work that `request` makes of a client and this key.
    pub(super) fn start<T, F>(
        &self,
        request: impl FnOnce(Arc<dyn ObjectStore>, Key) -> F,
    ) -> Result<Task<T>>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let process = Process::current()?;
        let client = process.client(&self.service).map_err(|error| self.locate(error))?;
        let (work, this) = (request(client, self.key.clone()), self.clone());
        Ok(process.spawn(async move {
            work.await.map_err(|cause| this.locate(this.service.error(&cause)))
        }))
    }

    /// As [`start`](Self::start), and waits for it.
    pub(super) fn call<T, F>(
        &self,
        request: impl FnOnce(Arc<dyn ObjectStore>, Key) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        self.start(request)?.wait()
    }
}

pub(super) fn if_found<T>(outcome: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match outcome {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}
