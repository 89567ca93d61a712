//! The `hurray.*` attributes, which hold the fields of a descriptor that our model has no place
//! for. Each is left out where it has its default. The names are stored, so they never change.

use tensorwire_codec::{Attributes, Value};

use crate::error::error;
use crate::{Error, Result};

pub(super) const ALIGNMENT: &str = "hurray.alignment";
pub(super) const DEVICE: &str = "hurray.device";
pub(super) const DYNAMIC_AXES: &str = "hurray.dynamic_axes";
pub(super) const MEMORY_CLASS: &str = "hurray.memory_class";
pub(super) const STATISTICS: &str = "hurray.statistics";
pub(super) const SYNC_MODE: &str = "hurray.sync_mode";
pub(super) const TAIL: &str = "hurray.descriptor_tail";
pub(super) const VERSION: &str = "hurray.version";
pub(super) const EXTENSION_TYPE: &str = "hurray.extension_type";
pub(super) const FILE_ALIGNMENT: &str = "hurray.file_alignment";
pub(super) const GROUP_SHAPE: &str = "hurray.group_shape";
pub(super) const GROUP_TYPE: &str = "hurray.group_type";
pub(super) const KV_ROLE: &str = "hurray.kv_role";
pub(super) const LAYER: &str = "hurray.layer";
pub(super) const LAYOUT: &str = "hurray.layout";
pub(super) const NAME: &str = "hurray.name";
pub(super) const PARENT_SHAPE: &str = "hurray.parent_shape";
pub(super) const QUANTIZATION: &str = "hurray.quantization";
pub(super) const ROLE: &str = "hurray.role";
pub(super) const SORTED_INDEX: &str = "hurray.sorted_index";
pub(super) const UNPADDED: &str = "hurray.unpadded";
pub(super) const UNSORTED: &str = "hurray.unsorted";

/// Stores numbers as text, with commas between them.
pub(super) fn insert_list(
    attributes: &mut Attributes,
    name: &str,
    numbers: impl IntoIterator<Item = u64>,
) {
    let numbers: Vec<_> = numbers.into_iter().map(|number| number.to_string()).collect();
    attributes.insert(name, numbers.join(","));
}

/// The reverse of [`insert_list`].
pub(super) fn list(attributes: &Attributes, name: &str) -> Result<Option<Vec<u64>>> {
    typed(attributes, name, |value| {
        value.as_str()?.split_terminator(',').map(|number| number.parse().ok()).collect()
    })
}

pub(super) fn integer<T>(attributes: &Attributes, name: &str) -> Result<Option<T>>
where
    T: TryFrom<u128> + TryFrom<i128>,
{
    typed(attributes, name, Value::as_int)
}

pub(super) fn flag(attributes: &Attributes, name: &str) -> bool {
    attributes.get(name) == Some(&Value::Bool(true))
}

/// An attribute that may be absent, but that `read` must understand if it is not.
pub(super) fn typed<'a, T>(
    attributes: &'a Attributes,
    name: &str,
    read: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<Option<T>> {
    attributes.get(name).map(|value| read(value).ok_or_else(|| malformed(name))).transpose()
}

pub(super) fn malformed(name: &str) -> Error {
    error!(Invalid, "the attribute {name} has a value that Hurray cannot take")
}
