//! A location as the object or folder that a user's URL names.

use std::io;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tensorwire_blocking_driver::Result;

use super::location::{Location, if_found};
use super::object::Version;
use super::upload::Upload;
use crate::remote::{NewObject, Object, Remote};

impl Location {
    /// The names of the prefixes directly below this one.
    pub(super) fn folders(&self) -> Result<Vec<String>> {
        self.check_writable()?;
        let listed =
            self.call(|client, key| async move { client.list_with_delimiter(Some(&key)).await })?;
        Ok(listed.common_prefixes.iter().filter_map(|it| it.filename().map(String::from)).collect())
    }
}

impl Remote for Location {
    fn open(&self, name: &str) -> Result<Option<Arc<dyn Object>>> {
        let object = self.join(name)?;
        // The request for no key at all would list the bucket.
        if object.key.as_ref().is_empty() {
            return Ok(None);
        }
        Ok(Version::open(object)?.map(|version| Arc::new(version) as _))
    }

    fn open_existing(&self) -> Result<Arc<dyn Object>> {
        if let Some(object) = self.open("")? {
            return Ok(object);
        }
        // Only a listing tells that the bucket itself is missing.
        let missing = match self.list()?.is_some_and(|names| !names.is_empty()) {
            true => {
                io::Error::new(io::ErrorKind::IsADirectory, "the URL names a folder, not an object")
            }
            false => io::Error::new(io::ErrorKind::NotFound, "no object has this URL"),
        };
        Err(self.locate(missing.into()))
    }

    fn list(&self) -> Result<Option<Vec<String>>> {
        if self.is_web() {
            return Ok(None);
        }
        let listed =
            self.call(|client, key| async move { client.list_with_delimiter(Some(&key)).await })?;
        // A console marks a folder with an empty object of the folder's own name.
        let objects = listed.objects.iter().filter(|object| object.location != self.key);
        Ok(Some(
            objects.filter_map(|object| object.location.filename().map(String::from)).collect(),
        ))
    }

    fn create(&self, name: &str) -> Result<Box<dyn NewObject>> {
        Ok(Box::new(Upload::new(self.join(name)?)?))
    }

    fn delete(&self, names: &[String]) -> Result<()> {
        self.check_writable()?;
        let keys = names.iter().map(|name| Ok(self.join(name)?.key)).collect::<Result<Vec<_>>>()?;
        self.call(|client, _| async move {
            let mut outcomes = client.delete_stream(stream::iter(keys).map(Ok).boxed());
            while let Some(outcome) = outcomes.next().await {
                if_found(outcome)?;
            }
            Ok(())
        })
    }

    fn split(&self) -> (Arc<dyn Remote>, String) {
        let (parent, name) = self.parent();
        (Arc::new(parent), name)
    }
}
