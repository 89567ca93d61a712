//! What a rank says about a tensor that it holds or wants.

use tensorwire_blocking_driver::DType;
use tensorwire_mesh::{DistArray, Span};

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
}
