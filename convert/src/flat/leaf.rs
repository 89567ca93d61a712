//! The tensors and values of an input, and their names.

use std::collections::HashMap;

use tensorwire_codec::{Brief, DType, Head, ItemPath, Layout, Outline, TensorSpec, Value};

use crate::error::error;
use crate::memory::Grow;
use crate::walk::Walk;
use crate::{Result, hurray, show};

/// A tensor or a value, and where it is.
#[derive(Debug)]
pub(crate) struct Leaf {
    pub(crate) path: ItemPath,
    /// The number of its head, in wire order.
    pub(crate) number: usize,
    pub(crate) content: Content,
}

#[derive(Debug)]
pub(crate) enum Content {
    /// A tensor, with the spec of its dense form.
    Tensor(TensorSpec),
    Value(Value),
}

impl Leaf {
    /// The leaf that `head`, the walk's last, starts; `None` for a group.
    pub(crate) fn of(walk: &mut Walk, head: &Head) -> Result<Option<Self>> {
        let (path, number) = (walk.path_to_name()?, walk.head_count() - 1);
        let content = match (head.body(), head.whole_spec()) {
            (Outline::Value(value), _) => Content::Value(value.clone()),
            (_, Some(spec)) => {
                Content::Tensor(dense_spec(spec).map_err(|e| e.with_path(path.clone()))?)
            }
            (_, None) => return Ok(None),
        };
        Ok(Some(Self { path, number, content }))
    }
}

/// The spec of the bytes that `Elements` gives for a tensor that is stored as `spec`.
pub(crate) fn dense_spec(spec: &TensorSpec) -> Result<TensorSpec> {
    Ok(match spec.dtype() {
        _ if hurray::is_opaque(spec) => spec.clone(),
        DType::Bit => TensorSpec::new(DType::Bool, spec.shape())?,
        _ => spec.clone().with_layout(Layout::RowMajor)?,
    })
}

/// Each path's position by its name. Two paths with one name are refused.
pub(crate) fn by_name<'a>(
    paths: impl Iterator<Item = &'a ItemPath> + Clone,
) -> Result<HashMap<String, usize>> {
    let mut positions = HashMap::new();
    for (position, path) in paths.clone().enumerate() {
        let name = path.name();
        let earlier = positions.grow(name.len())?.insert(name, position);
        if let Some(first) = earlier.and_then(|at| paths.clone().nth(at)) {
            let (name, first, second) = (Brief(path), show::keys(first), show::keys(path));
            return Err(error!(
                Ambiguous,
                "duplicate name '{name}': both {first} and {second} have it"
            )
            .with_hint("only a .twr file keeps such items apart"));
        }
    }
    Ok(positions)
}
