//! The earlier state that a delta is made against or applied to.

use std::collections::HashMap;

use tensorwire_codec::{Flat, ItemPath, TensorSpec};

use crate::error::error;
use crate::flat::{Feed, Pending, changed, dense_spec};
use crate::memory::Grow;
use crate::walk::{self, Walk};
use crate::{Error, Result, Source};

#[derive(Debug)]
pub(crate) struct Base {
    walk: Walk,
    tensors: Vec<Listed>,
    /// The place in `tensors` of the one that has a path or name, or `None` if several have it.
    by_path: HashMap<ItemPath, Option<usize>>,
    by_name: HashMap<String, Option<usize>>,
    feed: Feed,
    pending: Pending,
}

#[derive(Debug)]
struct Listed {
    path: ItemPath,
    /// The number of its head.
    number: usize,
    spec: TensorSpec,
}

impl Base {
    /// Lists `walk`, which can jump.
    pub(crate) fn new(mut walk: Walk) -> Result<Self> {
        let tensors = walk::collect(&mut walk, |walk, head| {
            let Some(spec) = head.whole_spec().cloned() else { return Ok(None) };
            Ok(Some(Listed { path: walk.path_to_name()?, number: walk.head_count() - 1, spec }))
        })?;
        let (mut by_path, mut by_name) = (HashMap::new(), HashMap::new());
        for (at, Listed { path, .. }) in tensors.iter().enumerate() {
            let name = path.name();
            by_name.grow(name.len())?.entry(name).and_modify(|one| *one = None).or_insert(Some(at));
            let place = by_path.grow(size_of_val(path.keys()))?.entry(path.clone());
            place.and_modify(|one| *one = None).or_insert(Some(at));
        }
        Ok(Self {
            walk,
            tensors,
            by_path,
            by_name,
            feed: Feed::default(),
            pending: Pending::default(),
        })
    }

    /// Starts on the base of the tensor at `path`, or gives the reason that there is none.
    ///
    /// Formats differ in nesting and layouts. So a tensor that has only the same name serves too,
    /// and so does one whose dense form is `spec`.
    pub(crate) fn start(
        &mut self,
        path: &ItemPath,
        spec: &TensorSpec,
    ) -> Result<Result<(), Error>> {
        let found = match self.by_path.get(path).or_else(|| self.by_name.get(&path.name())) {
            Some(&Some(at)) => &self.tensors[at],
            Some(None) => {
                return Ok(Err(error!(Mismatch, "the base has several tensors of this name")));
            }
            None => return Ok(Err(error!(Mismatch, "the base lacks this tensor"))),
        };
        if found.spec != *spec && !dense_spec(&found.spec).is_ok_and(|dense| dense == *spec) {
            return Ok(Err(error!(Mismatch, "the base has {}, not {spec}", found.spec)));
        }
        self.walk.jump(found.number)?;
        self.feed = match self.walk.next_head()? {
            Some(Flat::Head(head)) if head.as_spec() == Some(spec) => Feed::default(),
            Some(Flat::Head(head)) => Feed::new(&mut self.walk, &head, &found.path)?,
            _ => return Err(self.walk.context().locate(changed())),
        };
        self.pending.clear();
        Ok(Ok(()))
    }

    /// The next `len` bytes of that tensor, which the caller may change.
    pub(crate) fn take(&mut self, len: usize) -> Result<&mut [u8]> {
        self.pending.take(len, &mut self.feed, &mut self.walk)
    }
}
