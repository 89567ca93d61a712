//! Whole tensors, both ways.
//!
//! A tensor takes a native layout or quantization only if writing it back gives the bytes that were
//! read. Otherwise that part stays as Hurray stored it, in the extension layout.

use hurray_core::{DYNAMIC, LayoutDescriptor, TensorDescriptor};
use tensorwire_codec::{Attributes, Buffer, DType, Layout, Tensor, TensorSpec};

use super::elements::{Buffers, pack, stored_len};
use super::refusal::{cannot_hold, invalid};
use super::{descriptor, dtype, layout, quantization};
use crate::Result;
use crate::error::error;

/// The name of the extension layout.
pub(crate) const LAYOUT: &str = "hurray";

/// The spec of a tensor whose payload is Hurray's buffers as they are, or `None` for one that must
/// be loaded and given to [`import`].
pub(super) fn import_streamed(
    descriptor: &TensorDescriptor,
    attributes: &mut Attributes,
) -> Result<Option<TensorSpec>> {
    let (plain, is_resolved) = plain_spec(descriptor)?;
    match (&descriptor.layout, &descriptor.buffers[..]) {
        _ if descriptor.quantization.is_some() => Ok(None),
        _ if !is_resolved => extension(descriptor, plain).map(Some),
        (
            LayoutDescriptor::RowMajor | LayoutDescriptor::ColMajor | LayoutDescriptor::Strided(_),
            [values],
        ) => {
            let (len, mut found) = (values.byte_size(), attributes.clone());
            let Some(layout) = layout::import_dense(descriptor, &plain, len, &mut found)? else {
                return extension(descriptor, plain).map(Some);
            };
            let count = match layout {
                Layout::Strided { stored, .. } => stored,
                _ => plain.element_count(),
            };
            // Bits after the last element may hold anything, which only the data can tell.
            if u128::from(count) * u128::from(plain.dtype().bits()) != u128::from(len) * 8 {
                return Ok(None);
            }
            *attributes = found;
            Ok(Some(plain.with_layout(layout)?))
        }
        (
            LayoutDescriptor::Tiled(_)
            | LayoutDescriptor::Morton(_)
            | LayoutDescriptor::Hilbert(_)
            | LayoutDescriptor::Csf(_)
            | LayoutDescriptor::PrivateExtension(_),
            _,
        ) => extension(descriptor, plain).map(Some),
        _ => Ok(None),
    }
}

/// Our tensor for a descriptor and its buffers. `whole` is the type of the partition or overlay
/// that it is a member of.
pub(super) fn import(
    descriptor: &TensorDescriptor,
    buffers: &[&[u8]],
    whole: Option<&DType>,
    attributes: &mut Attributes,
) -> Result<Tensor> {
    let (mut plain, is_resolved) = plain_spec(descriptor)?;
    let is_quantized = descriptor.quantization.is_some();
    let decodes = matches!(
        whole,
        None | Some(DType::Float16 | DType::BFloat16 | DType::Float32 | DType::Float64)
    );
    if is_resolved
        && (decodes || !is_quantized)
        && let Some(tensor) = import_mapped(descriptor, &plain, buffers, attributes)?
    {
        return Ok(tensor);
    }
    // A member whose quantization we cannot express shows the type that it decodes to.
    if let (Some(whole), true) = (whole, is_quantized) {
        plain = TensorSpec::new(whole.clone(), plain.shape())?;
    }
    assemble(extension(descriptor, plain)?, buffers.iter().copied())
}

/// The tensor with a native quantization, and a native layout too if there is one.
fn import_mapped(
    descriptor: &TensorDescriptor,
    plain: &TensorSpec,
    buffers: &[&[u8]],
    attributes: &mut Attributes,
) -> Result<Option<Tensor>> {
    let (mut own, mut shared) = (buffers.to_vec(), attributes.clone());
    let Some((spec, parameters)) = quantization::import(descriptor, plain, &mut own, &mut shared)?
    else {
        return Ok(None);
    };
    let parameters: Vec<_> = parameters.iter().map(|buffer| &buffer[..]).collect();
    let mut keep_if_lossless = |tensor: Tensor, found: Attributes| {
        let is_lossless = export(&tensor, &found).is_ok_and(|(again, stored)| {
            (&again.layout, again.byte_offset) == (&descriptor.layout, descriptor.byte_offset)
                && again.quantization == descriptor.quantization
                && stored == buffers
        });
        is_lossless.then(|| {
            *attributes = found;
            tensor
        })
    };
    let mut found = shared.clone();
    if let Some((layout, ours)) = layout::import(descriptor, &spec, &own, &mut found)?
        && let Some(tensor) = keep_if_lossless(native(&spec, layout, &ours, &parameters)?, found)
    {
        return Ok(Some(tensor));
    }
    let mut unquantized = TensorDescriptor { quantization: None, ..descriptor.clone() };
    unquantized.buffers.truncate(own.len());
    let tensor = assemble(extension(&unquantized, spec)?, parameters.into_iter().chain(own))?;
    Ok(keep_if_lossless(tensor, shared))
}

/// The type and shape, and whether the shape is known. One dynamic axis of a contiguous tensor
/// follows from the buffer's length; any other counts as 0.
fn plain_spec(descriptor: &TensorDescriptor) -> Result<(TensorSpec, bool)> {
    let (dtype, declared) = (dtype::import(descriptor)?, descriptor.shape.dims());
    let with = |extent: u64| {
        let shape = declared.iter().map(|&known| if known == DYNAMIC { extent } else { known });
        TensorSpec::new(dtype.clone(), shape.collect::<Vec<_>>())
    };
    let dynamic_axes = declared.iter().filter(|&&extent| extent == DYNAMIC).count();
    if let (1, LayoutDescriptor::RowMajor | LayoutDescriptor::ColMajor, [values], 0, 8..) = (
        dynamic_axes,
        &descriptor.layout,
        &descriptor.buffers[..],
        descriptor.byte_offset,
        dtype.bits(),
    ) {
        let (len, step) = (values.byte_size(), with(1)?.byte_len());
        if len.checked_rem(step) == Some(0) {
            return Ok((with(len / step)?, true));
        }
    }
    Ok((with(0)?, dynamic_axes == 0))
}

/// `spec` in the extension layout, whose parameters are the descriptor less what attributes hold.
fn extension(descriptor: &TensorDescriptor, spec: TensorSpec) -> Result<TensorSpec> {
    let bare = TensorDescriptor {
        version_major: 1,
        version_minor: 0,
        shard: None,
        statistics: None,
        composite_member: None,
        ..descriptor.clone()
    };
    Ok(spec.with_layout(Layout::Extension {
        name: LAYOUT.into(),
        parameters: bare.encode().map_err(invalid)?,
        buffer_lens: bare.buffers.iter().map(|handle| handle.byte_size()).collect(),
    })?)
}

/// The descriptor in the parameters of our extension layout; `None` for any other layout.
pub(super) fn carried(spec: &TensorSpec) -> Result<Option<TensorDescriptor>> {
    let Layout::Extension { name, parameters, buffer_lens } = spec.layout() else {
        return Ok(None);
    };
    if name != LAYOUT {
        return Ok(None);
    }
    let descriptor = TensorDescriptor::decode(parameters).map_err(invalid)?;
    descriptor.layout.validate_against_shape(&descriptor.shape).map_err(invalid)?;
    let (plain, _) = plain_spec(&descriptor)?;
    let types_agree = match descriptor.quantization {
        Some(_) => spec.quantization().is_none(),
        None => plain.dtype() == spec.dtype(),
    };
    let lens = descriptor.buffers.iter().map(|handle| handle.byte_size());
    if !types_agree
        || plain.shape() != spec.shape()
        || descriptor.layout.is_virtual()
        || !lens.eq(buffer_lens.iter().copied())
    {
        return Err(error!(Invalid, "the parameters of the layout do not describe {spec}"));
    }
    Ok(Some(descriptor))
}

/// A tensor in `layout`, whose own buffers are `ours`, with the quantization of `spec`.
pub(super) fn native(
    spec: &TensorSpec,
    layout: Layout,
    ours: &Buffers<'_>,
    parameters: &[&[u8]],
) -> Result<Tensor> {
    let mut buffers: Vec<_> = ours.iter().map(|buffer| &buffer[..]).collect();
    buffers.splice(ours.len() - 1..ours.len() - 1, parameters.iter().copied());
    assemble(spec.clone().with_layout(layout)?, buffers)
}

fn assemble<'a>(spec: TensorSpec, buffers: impl IntoIterator<Item = &'a [u8]>) -> Result<Tensor> {
    let buffers: Result<Vec<_>, _> = buffers.into_iter().map(Buffer::copy_from).collect();
    Ok(Tensor::new(spec, buffers?)?)
}

/// How many buffers the quantization has.
pub(super) fn parameter_count(spec: &TensorSpec) -> usize {
    spec.quantization().map_or(0, |q| 1 + usize::from(q.zero_point_type().is_some()))
}

/// The descriptor and buffer lengths of a tensor that can be written as it arrives, or `None` for
/// one that must be loaded and given to [`export`].
pub(super) fn export_streamed(
    spec: &TensorSpec,
    attributes: &Attributes,
) -> Result<Option<(TensorDescriptor, Vec<u64>)>> {
    let mut descriptor = outline(spec, attributes)?;
    let lens = match spec.layout() {
        _ if spec.quantization().is_some() => return Ok(None),
        Layout::Extension { buffer_lens, .. } => buffer_lens.clone(),
        order @ (Layout::RowMajor | Layout::ColumnMajor) => {
            descriptor.layout = layout::contiguous(order);
            let dtype = if *spec.dtype() == DType::Bool { &DType::Bit } else { spec.dtype() };
            vec![stored_len(dtype, spec.element_count()).ok_or_else(|| cannot_hold(spec))?]
        }
        _ => return Ok(None),
    };
    Ok(Some((descriptor, lens)))
}

/// The descriptor, less what attributes hold, and the buffers of a tensor.
pub(super) fn export<'a>(
    tensor: &'a Tensor,
    attributes: &Attributes,
) -> Result<(TensorDescriptor, Buffers<'a>)> {
    let (spec, count) = (tensor.spec(), parameter_count(tensor.spec()));
    let mut descriptor = outline(spec, attributes)?;
    let ours: Vec<_> = tensor.buffers().iter().map(|buffer| &buffer[..]).collect();
    let (parameters, mut buffers) = if let Layout::Extension { .. } = spec.layout() {
        (&ours[..count], ours[count..].iter().map(|&buffer| buffer.into()).collect())
    } else {
        let (indices, rest) = ours.split_at(ours.len() - count - 1);
        let values = match spec.dtype() {
            DType::Bool => (&DType::Bit, pack(tensor.values()).into()),
            dtype => (dtype, tensor.values().into()),
        };
        (&rest[..count], layout::export(&mut descriptor, spec, indices, values, attributes)?)
    };
    quantization::export(&mut descriptor, spec, parameters, &mut buffers, attributes)?;
    Ok((descriptor, buffers))
}

/// The descriptor that the extension layout carries, or else a blank one of the type and shape.
fn outline(spec: &TensorSpec, attributes: &Attributes) -> Result<TensorDescriptor> {
    match (carried(spec)?, spec.layout()) {
        (Some(descriptor), _) => Ok(descriptor),
        (None, Layout::Extension { name, .. }) => {
            Err(cannot_hold(format_args!("the layout {name:?}")))
        }
        (None, _) => descriptor::blank(dtype::export(spec.dtype(), attributes)?, spec.shape()),
    }
}
