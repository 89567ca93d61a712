//! Replaces the weights in a bucket's folder, so that no moment shows a mix of old and new.
//!
//! All new files are uploaded, and none is completed. Then the old index goes, the old shards go,
//! the new shards come, and the new index comes last.

use std::io::Write;
use std::sync::Arc;

use tensorwire_store::{NewObject, Remote};

use super::rules::{INDEX_FILE, SINGLE_FILE};
use super::stage::is_usual_name;
use crate::Result;

/// New weights on their way into a bucket. Dropping this before the commit aborts them.
#[derive(Debug)]
pub(crate) struct Uploads {
    folder: Arc<dyn Remote>,
    /// In the order in which they are to appear.
    objects: Vec<Box<dyn NewObject>>,
}

impl Uploads {
    pub(super) fn new(folder: Arc<dyn Remote>) -> Self {
        Self { folder, objects: Vec::new() }
    }

    pub(super) fn put(
        &mut self,
        name: &str,
        content: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        let mut object = self.folder.create(name)?;
        content(&mut object)?;
        object.prepare()?;
        self.objects.push(object);
        Ok(())
    }

    pub(super) fn commit(self) -> Result<()> {
        let old = self.folder.list()?.into_iter().flatten().filter(|name| is_usual_name(name));
        let (roots, shards): (Vec<_>, _) =
            old.partition(|name| [INDEX_FILE, SINGLE_FILE].contains(&&**name));
        self.folder.delete(&roots)?;
        self.folder.delete(&shards)?;
        Ok(self.objects.into_iter().try_for_each(|mut object| object.commit())?)
    }
}
