//! The fields of a descriptor that mean the same whatever its layout, to and from attributes.

use hurray_core::{
    BufferHandle, DYNAMIC, DeviceTag, ElementType, LayoutDescriptor, MemoryClass, Shape,
    Statistics, StatisticsMask, SyncMode, TensorDescriptor,
};
use tensorwire_codec::{Attributes, Value};

use super::attributes::{
    ALIGNMENT, DEVICE, DYNAMIC_AXES, MEMORY_CLASS, STATISTICS, SYNC_MODE, TAIL, VERSION, flag,
    insert_list, integer, list, malformed, typed,
};
use super::dtype;
use super::refusal::{cannot_hold, invalid, narrow};
use crate::{Error, Result};

/// A field of each buffer: its attribute, its default, and how to read it.
type HandleField = (&'static str, u64, fn(BufferHandle) -> u64);

const HANDLE_FIELDS: [HandleField; 4] = [
    (ALIGNMENT, 64, |handle| handle.alignment().into()),
    (DEVICE, 0, |handle| handle.device_tag().to_byte().into()),
    (SYNC_MODE, 0, |handle| handle.sync_mode().to_byte().into()),
    (MEMORY_CLASS, 0, |handle| handle.memory_class().to_byte().into()),
];

/// Keeps the fields that mean the same whatever the layout. `encoded` is the descriptor as read.
pub(super) fn record(descriptor: &TensorDescriptor, encoded: &[u8]) -> Result<Attributes> {
    let mut attributes = Attributes::new();
    for (name, default, field) in HANDLE_FIELDS {
        let mut values: Vec<_> = descriptor.buffers.iter().copied().map(field).collect();
        while matches!(values[..], [.., a, b] if a == b) {
            values.pop();
        }
        if values.iter().any(|&value| value != default) {
            insert_list(&mut attributes, name, values);
        }
    }
    if descriptor.shape.has_dynamic() {
        let axes = (0..).zip(descriptor.shape.dims()).filter(|(_, extent)| **extent == DYNAMIC);
        insert_list(&mut attributes, DYNAMIC_AXES, axes.map(|(axis, _)| axis));
    }
    if let Some(details) = &descriptor.extension_type {
        dtype::record(details, &mut attributes);
    }
    if let Some(statistics) = &descriptor.statistics {
        record_statistics(statistics, &mut attributes);
    }
    let version = [descriptor.version_major, descriptor.version_minor];
    if version != [1, 0] {
        insert_list(&mut attributes, VERSION, version.map(u64::from));
        let known = descriptor.encode().map_err(invalid)?.len();
        if let Some(tail @ [_, ..]) = encoded.get(known..) {
            attributes.insert(TAIL, tail.to_vec());
        }
    }
    Ok(attributes)
}

/// A row-major descriptor without buffers, for the other modules to fill in.
pub(super) fn blank(element_type: ElementType, shape: &[u64]) -> Result<TensorDescriptor> {
    Ok(TensorDescriptor {
        version_major: 1,
        version_minor: 0,
        element_type,
        shape: Shape::new(shape).map_err(cannot_hold)?,
        byte_offset: 0,
        layout: LayoutDescriptor::RowMajor,
        buffers: Vec::new(),
        quantization: None,
        shard: None,
        statistics: None,
        extension_type: None,
        composite_member: None,
    })
}

/// The reverse of [`record`]: completes a descriptor whose buffers have these lengths, and encodes it.
pub(super) fn encode(
    mut descriptor: TensorDescriptor,
    lens: &[u64],
    attributes: &Attributes,
) -> Result<Vec<u8>> {
    let handles = lens.iter().enumerate().map(|(at, &len)| handle(at, len, attributes));
    descriptor.buffers = handles.collect::<Result<_>>()?;
    let mut shape = descriptor.shape.dims().to_vec();
    for axis in list(attributes, DYNAMIC_AXES)?.unwrap_or_default() {
        let extent = usize::try_from(axis).ok().and_then(|axis| shape.get_mut(axis));
        *extent.ok_or_else(|| malformed(DYNAMIC_AXES))? = DYNAMIC;
    }
    descriptor.shape = Shape::new(shape).map_err(cannot_hold)?;
    if matches!(descriptor.element_type, ElementType::Extension(_)) {
        descriptor.extension_type = dtype::restore(attributes)?;
    }
    descriptor.statistics = restore_statistics(attributes)?;
    match list(attributes, VERSION)?.as_deref() {
        None => {}
        Some(&[major, minor]) => {
            descriptor.version_major = narrow(major, "a version")?;
            descriptor.version_minor = narrow(minor, "a version")?;
        }
        Some(_) => return Err(malformed(VERSION)),
    }
    let mut encoded = descriptor.encode().map_err(cannot_hold)?;
    encoded.extend(typed(attributes, TAIL, Value::as_bytes)?.unwrap_or_default());
    let len: u32 = narrow(encoded.len() as u64, "a descriptor's length")?;
    encoded[6..10].copy_from_slice(&len.to_le_bytes());
    // Anyone can set an attribute, and hurray-core checks only what it decodes.
    let decoded = TensorDescriptor::decode(&encoded).map_err(cannot_hold)?;
    decoded.layout.validate_against_shape(&decoded.shape).map_err(cannot_hold)?;
    Ok(encoded)
}

fn handle(at: usize, len: u64, attributes: &Attributes) -> Result<BufferHandle> {
    let [alignment, device, sync_mode, class] = HANDLE_FIELDS.map(|(name, default, _)| {
        let values = list(attributes, name)?.unwrap_or_default();
        Ok::<_, Error>(values.get(at).or(values.last()).copied().unwrap_or(default))
    });
    BufferHandle::with_memory_class(
        len,
        narrow(alignment?, "an alignment")?,
        DeviceTag::from_byte(narrow(device?, "a device")?).map_err(cannot_hold)?,
        SyncMode::from_byte(narrow(sync_mode?, "a sync mode")?).map_err(cannot_hold)?,
        MemoryClass::from_byte(narrow(class?, "a memory class")?).map_err(cannot_hold)?,
    )
    .map_err(cannot_hold)
}

fn record_statistics(statistics: &Statistics, attributes: &mut Attributes) {
    attributes.insert(STATISTICS, statistics.computed_mask.0);
    let fields: [(_, Value); _] = [
        ("nnz", statistics.nnz.into()),
        ("sparsity_ratio", statistics.sparsity_ratio.into()),
        ("value_min", statistics.value_min.into()),
        ("value_max", statistics.value_max.into()),
        ("value_abs_max", statistics.value_abs_max.into()),
        ("value_mean", statistics.value_mean.into()),
        ("value_stddev", statistics.value_stddev.into()),
        ("nm_n", u32::from(statistics.nm_n).into()),
        ("nm_m", u32::from(statistics.nm_m).into()),
        ("has_nan", statistics.has_nan.into()),
        ("has_inf", statistics.has_inf.into()),
    ];
    let zeros: [Value; _] = [0.into(), 0.0.into(), false.into()];
    for (field, value) in fields.into_iter().filter(|(_, value)| !zeros.contains(value)) {
        attributes.insert(format!("{STATISTICS}.{field}"), value);
    }
}

fn restore_statistics(attributes: &Attributes) -> Result<Option<Statistics>> {
    let Some(mask) = integer(attributes, STATISTICS)? else { return Ok(None) };
    let name = |field| format!("{STATISTICS}.{field}");
    let float = |field| {
        let found = typed(attributes, &name(field), |value| match value {
            Value::Float(float) => Some(*float),
            _ => None,
        });
        found.map(Option::unwrap_or_default)
    };
    Ok(Some(Statistics {
        computed_mask: StatisticsMask(mask),
        nnz: integer(attributes, &name("nnz"))?.unwrap_or(0),
        sparsity_ratio: float("sparsity_ratio")?,
        value_min: float("value_min")?,
        value_max: float("value_max")?,
        value_abs_max: float("value_abs_max")?,
        value_mean: float("value_mean")?,
        value_stddev: float("value_stddev")?,
        nm_n: integer(attributes, &name("nm_n"))?.unwrap_or(0),
        nm_m: integer(attributes, &name("nm_m"))?.unwrap_or(0),
        has_nan: flag(attributes, &name("has_nan")),
        has_inf: flag(attributes, &name("has_inf")),
    }))
}
