//! Replaces the weights in a bucket's folder, so that no moment shows a mix of old and new.
//!
//! All new files are uploaded, and none is completed. Then the new shards come, the new index or
//! lone file comes, and the old files go. Only where new shards take the names of old ones does the
//! old index go first, so that for a few requests nothing loads.

use std::collections::BTreeSet;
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
    objects: Vec<(String, Box<dyn NewObject>)>,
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
        self.objects.push((name.into(), object));
        Ok(())
    }

    pub(super) fn commit(self) -> Result<()> {
        let listed = self.folder.list()?.into_iter().flatten();
        let mut old = BTreeSet::from_iter(listed.filter(|name| is_usual_name(name)));
        let is_root = |name: &String| [INDEX_FILE, SINGLE_FILE].contains(&&**name);
        if self.objects.iter().any(|(name, _)| !is_root(name) && old.contains(name)) {
            self.folder.delete(&[INDEX_FILE.into()])?;
        }
        for (name, mut object) in self.objects {
            object.commit()?;
            old.remove(&name);
        }
        let (roots, shards): (Vec<_>, _) = old.into_iter().partition(is_root);
        self.folder.delete(&roots)?;
        Ok(self.folder.delete(&shards)?)
    }
}
