//! What a rank says about a tensor that it holds or wants.

use tensorwire_blocking_driver::DType;
use tensorwire_mesh::{DistArray, Region, Span};

use crate::Result;
use crate::error::error;

/// A named tensor and its layout over the ranks of a group.
///
/// An array made from boxes need list only the boxes of the rank that declares it.
#[derive(Clone, Debug)]
pub struct Sharded {
    pub(super) name: String,
    pub(super) dtype: DType,
    pub(super) array: DistArray,
    pub(super) sources: Vec<(String, Vec<Span>)>,
}

impl Sharded {
    /// A tensor laid out as `array`, which may be a view. As a destination, it is filled from the
    /// source of the same name.
    pub fn new(name: impl Into<String>, dtype: DType, array: DistArray) -> Self {
        Self { name: name.into(), dtype, array, sources: Vec::new() }
    }

    /// As a destination, has the `view` of this tensor filled from the source called `name`
    /// instead. An empty view is the whole tensor. A fused tensor takes one call for each of its
    /// parts, whose views must not overlap.
    #[must_use]
    pub fn with_source(mut self, name: impl Into<String>, view: &[Span]) -> Self {
        self.sources.push((name.into(), view.to_vec()));
        self
    }

    /// The tensor's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements.
    pub fn dtype(&self) -> &DType {
        &self.dtype
    }

    /// Its layout.
    pub fn array(&self) -> &DistArray {
        &self.array
    }

    pub(crate) fn as_type(&self, dtype: &DType) -> Self {
        Self { dtype: dtype.clone(), ..self.clone() }
    }

    /// The name of each source, and the elements of the whole array that it fills.
    pub(crate) fn parts(&self) -> Result<Vec<(String, Region)>> {
        let whole = [(self.name.clone(), Vec::new())];
        let mut views: Vec<(_, Region)> = Vec::new();
        for (source, spans) in if self.sources.is_empty() { &whole[..] } else { &self.sources } {
            let view = self.array.view().slice(spans)?;
            if let Some((other, _)) = views.iter().find(|(_, other)| may_overlap(&view, other)) {
                return Err(error!(Invalid, "the views for {other:?} and {source:?} overlap"));
            }
            views.push((source.clone(), view));
        }
        Ok(views)
    }
}

/// Two views are known to be apart if on some axis their ranges are, or their steps interleave.
fn may_overlap(a: &Region, b: &Region) -> bool {
    a.spans().iter().zip(b.spans()).all(|(a, b)| {
        let interleave = a.step() == b.step() && a.start() % a.step() != b.start() % b.step();
        a.start().max(b.start()) < a.stop().min(b.stop()) && !interleave
    })
}
