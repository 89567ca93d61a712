//! Growth that gives an error where the standard library's would abort the process.
//!
//! An input decides how many items there are, and how large each head is. Tables of them therefore
//! grow through [`Grow`], and whatever else is allocated for them is announced to the codec's
//! `check_headroom` first.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use tensorwire_codec::{Attributes, Head, Layout, Outline, check_headroom};

use crate::Result;

/// What a small string or box takes besides its contents, with its slot in a table.
pub(crate) const OVERHEAD: u64 = 128;

/// A table whose length an input decides.
pub(crate) trait Grow {
    /// Makes room for one more entry, which owns `bytes` on the heap.
    fn grow(&mut self, bytes: usize) -> Result<&mut Self>;
}

macro_rules! grow {
    ($([$($parameters:tt)+] $table:ty),+) => {$(
        impl<$($parameters)+> Grow for $table {
            fn grow(&mut self, bytes: usize) -> Result<&mut Self> {
                let before = self.capacity();
                self.try_reserve(1).map_err(std::io::Error::from)?;
                // A table that has doubled may have taken the room that the last check found.
                let slots = (self.capacity() - before).min(1 << 20) as u64;
                check_headroom(bytes as u64 + OVERHEAD + 8 * slots)?;
                Ok(self)
            }
        }
    )+};
}

grow!([T] Vec<T>, [T: Hash + Eq] HashSet<T>, [K: Hash + Eq, V] HashMap<K, V>);

/// A clone of `attributes`, if there is room for one.
pub(crate) fn copy_of(attributes: &Attributes) -> Result<Attributes> {
    check_headroom(attribute_bytes(attributes))?;
    Ok(attributes.clone())
}

/// About what a clone of `attributes` takes.
pub(crate) fn attribute_bytes(attributes: &Attributes) -> u64 {
    let sizes = attributes.iter().map(|(name, value)| name.len() + value.payload().len());
    sizes.map(|size| size as u64 + OVERHEAD).sum()
}

/// About what a clone of `head` takes.
pub(crate) fn head_bytes(head: &Head) -> u64 {
    let body = match head.body() {
        Outline::Value(value) => value.payload().len(),
        Outline::Tensor(spec) => match spec.layout() {
            Layout::Extension { name, parameters, buffer_lens } => {
                name.len() + parameters.len() + 2 * size_of_val(&buffer_lens[..])
            }
            _ => 3 * size_of_val(spec.shape()),
        },
        _ => 0,
    };
    body as u64 + 4 * OVERHEAD + attribute_bytes(head.attributes())
}
