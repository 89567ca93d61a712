//! Quantization schemes and their parameters, both ways.
//!
//! Two things differ. Hurray stores the parameters of blocks with the blocked axis last, where we
//! leave it in its place. And its MX integers are whole numbers, where ours are fixed-point, so they
//! are affine for us.

use std::borrow::Cow;

use half::{bf16, f16};
use hurray_core::{
    LayoutDescriptor, Mxfp, Nf4, PerBlockAffine, PerChannelAffine, PerTensorAffine,
    QuantizationDescriptor as Theirs, TensorDescriptor,
};
use tensorwire_codec::{Attributes, DType, Granularity, Quantization, Scheme, TensorSpec, Value};

use super::attributes::{self, QUANTIZATION};
use super::dtype;
use super::elements::{Buffers, read_indices, take, transpose, write_indices};
use super::refusal::{cannot_hold, narrow};
use crate::Result;

/// `plain` with the descriptor's quantization, and the buffers of its parameters; `None` for a
/// scheme that we have no equal of. `buffers` is left with those of the layout.
pub(super) fn import<'a>(
    descriptor: &TensorDescriptor,
    plain: &TensorSpec,
    buffers: &mut Vec<&'a [u8]>,
    attributes: &mut Attributes,
) -> Result<Option<(TensorSpec, Buffers<'a>)>> {
    let Some(encoded) = &descriptor.quantization else { return Ok(Some((plain.clone(), vec![]))) };
    let Ok((theirs, _)) = Theirs::decode(encoded) else { return Ok(None) };
    let Some((ours, places)) = meaning(&theirs, plain.dtype()) else { return Ok(None) };
    // The blocks of a paged tensor have a scale for each slot of the pool.
    let is_paged = matches!(descriptor.layout, LayoutDescriptor::BlockPaged(_));
    if is_paged && matches!(ours.granularity(), Granularity::Block { .. }) {
        return Ok(None);
    }
    let spec = plain.clone().with_quantization(ours.clone())?;
    if let Theirs::PerTensorAffine(affine) = theirs {
        let parameters = [affine.scale().to_le_bytes(), affine.zero_point().to_le_bytes()];
        return Ok(Some((spec, parameters.map(|bytes| bytes.to_vec().into()).into())));
    }
    let (count, blocks, after) = grid(&ours, plain.shape())?;
    let types = [("scales", ours.scale_type()), ("zero points", &DType::Int32)];
    let parameters = places.iter().zip(types).map(|(&place, (what, dtype))| {
        Ok(transpose(dtype, take(buffers.get(place), what, dtype, count)?, after, blocks))
    });
    let parameters = parameters.collect::<Result<_>>()?;
    let first = buffers.len().saturating_sub(places.len());
    if first == 0 || places.iter().any(|&place| place < first) {
        return Ok(None);
    }
    buffers.truncate(first);
    if !describe(&spec, &ours, first).is_ok_and(|usual| usual.encode_to_vec() == *encoded) {
        attributes.insert(QUANTIZATION, encoded.clone());
    }
    Ok(Some((spec, parameters)))
}

/// Our equal of a scheme, and where in the buffer table its scales and zero points are.
fn meaning(theirs: &Theirs, element: &DType) -> Option<(Quantization, Vec<usize>)> {
    let block = |axis: u32, len: u32| Granularity::Block { axis: axis as usize, len: len.into() };
    let affine = |granularity, scale_type, scales, zeros: Option<u32>| {
        let ours = Quantization::affine(granularity, scale_type, zeros.map(|_| DType::Int32));
        (ours, Some(scales), zeros)
    };
    let (ours, scales, zeros) = match theirs {
        Theirs::PerTensorAffine(_) => (
            Quantization::affine(Granularity::Tensor, DType::Float32, Some(DType::Int32)),
            None,
            None,
        ),
        Theirs::PerChannelAffine(q) => {
            let channel = Granularity::Channel { axis: q.axis() as usize };
            affine(channel, DType::Float32, q.scale_buffer_index(), q.zero_point_buffer_index())
        }
        Theirs::PerBlockAffine(q) => affine(
            block(q.axis(), q.block_size()),
            dtype::shared(q.scale_type())?,
            q.scale_buffer_index(),
            q.zero_point_buffer_index(),
        ),
        Theirs::Nf4(q) => {
            let ours = Quantization::nf4(block(q.axis(), q.block_size()), DType::Float32);
            (ours, Some(q.scale_buffer_index()), None)
        }
        Theirs::Mxfp(q) if is_mx_integer(element) => affine(
            block(q.axis(), q.block_size()),
            DType::Float8E8M0Fnu,
            q.scale_buffer_index(),
            None,
        ),
        Theirs::Mxfp(q) => {
            let ours = Quantization::mx(q.axis() as usize, q.block_size().into());
            (ours, Some(q.scale_buffer_index()), None)
        }
    };
    Some((ours, scales.into_iter().chain(zeros).map(|place| place as usize).collect()))
}

fn is_mx_integer(dtype: &DType) -> bool {
    matches!(dtype, DType::Int8 | DType::Int4)
}

/// How many parameters there are, how many blocks lie along the blocked axis, and the product of
/// the axes after it.
fn grid(ours: &Quantization, shape: &[u64]) -> Result<(u64, u64, u64)> {
    let shape = ours.parameter_shape(shape)?;
    let count = shape.iter().product();
    Ok(match ours.granularity() {
        Granularity::Block { axis, .. } => (count, shape[axis], shape[axis + 1..].iter().product()),
        _ => (count, 1, 1),
    })
}

/// Sets the quantization of `descriptor` to that of `spec`, and adds its parameters to `buffers`.
pub(super) fn export<'a>(
    descriptor: &mut TensorDescriptor,
    spec: &TensorSpec,
    parameters: &[&'a [u8]],
    buffers: &mut Buffers<'a>,
    attributes: &Attributes,
) -> Result<()> {
    let Some(ours) = spec.quantization() else { return Ok(()) };
    let is_paged = matches!(descriptor.layout, LayoutDescriptor::BlockPaged(_));
    if is_paged && matches!(ours.granularity(), Granularity::Block { .. }) {
        return Err(cannot_hold("a paged tensor that is quantized by blocks"));
    }
    let zeros = ours.zero_point_type().map(|dtype| to_int32(dtype, parameters[1])).transpose()?;
    if (ours.scheme(), ours.granularity()) == (Scheme::Affine, Granularity::Tensor) {
        let word = |bytes: &[u8]| read_indices(&DType::UInt32, bytes)[0] as u32;
        let scale = f32::from_bits(word(&to_float32(ours.scale_type(), parameters[0])?));
        let zero = zeros.map_or(0, |zeros| word(&zeros).cast_signed());
        let theirs = PerTensorAffine::new(scale, zero).map_err(cannot_hold)?;
        descriptor.quantization = Some(Theirs::PerTensorAffine(theirs).encode_to_vec());
        return check_element(&Theirs::PerTensorAffine(theirs), spec);
    }

    let first = buffers.len();
    let is_same = |encoded: &&[u8]| {
        let found = Theirs::decode(encoded).ok().and_then(|(q, _)| meaning(&q, spec.dtype()));
        found.is_some_and(|(same, mut places)| {
            places.sort_unstable();
            same == *ours && places.into_iter().eq(first..first + parameters.len())
        })
    };
    let encoded =
        match attributes::typed(attributes, QUANTIZATION, Value::as_bytes)?.filter(is_same) {
            Some(encoded) => encoded.to_vec(),
            None => describe(spec, ours, first)?.encode_to_vec(),
        };
    let (theirs, _) = Theirs::decode(&encoded).map_err(cannot_hold)?;
    let (written, places) = meaning(&theirs, spec.dtype()).ok_or_else(|| cannot_hold(spec))?;
    let scales = match written.scale_type() {
        DType::Float32 => to_float32(ours.scale_type(), parameters[0])?,
        _ => parameters[0].into(),
    };
    let (_, blocks, after) = grid(ours, spec.shape())?;
    buffers.push(transpose(written.scale_type(), scales, blocks, after));
    buffers.extend(zeros.map(|zeros| transpose(&DType::Int32, zeros, blocks, after)));
    if !places.is_sorted() {
        buffers.swap(first, first + 1);
    }
    descriptor.quantization = Some(encoded);
    Ok(())
}

/// Hurray's scheme for one of ours by channel or block, with the scales in buffer `first`.
fn describe(spec: &TensorSpec, ours: &Quantization, first: usize) -> Result<Theirs> {
    let (scales, zeros) = (first as u32, ours.zero_point_type().map(|_| first as u32 + 1));
    let theirs = match (ours.scheme(), ours.granularity()) {
        (Scheme::Affine, Granularity::Channel { axis }) => match zeros {
            Some(zeros) => PerChannelAffine::new_asymmetric(axis as u32, scales, zeros),
            None => PerChannelAffine::new_symmetric(axis as u32, scales),
        }
        .map(Theirs::PerChannelAffine),
        (scheme, Granularity::Block { axis, len }) => {
            let (extent, axis) = (spec.shape()[axis], axis as u32);
            let len = narrow(len, "a block's length")?;
            let is_mx = *ours.scale_type() == DType::Float8E8M0Fnu && zeros.is_none();
            match scheme {
                Scheme::Nf4 => Nf4::new(axis, len, scales)
                    .and_then(|q| q.validate_against_shape_axis(extent).map(|()| Theirs::Nf4(q))),
                Scheme::Mx if is_mx_integer(spec.dtype()) => {
                    return Err(cannot_hold("MX integers that are fixed-point numbers"));
                }
                _ if is_mx => Mxfp::new(axis, len, scales)
                    .and_then(|q| q.validate_against_shape_axis(extent).map(|()| Theirs::Mxfp(q))),
                _ => {
                    let scale_type = dtype::export(ours.scale_type(), &Attributes::new())?;
                    match zeros {
                        Some(zeros) => {
                            PerBlockAffine::new_asymmetric(axis, len, scales, zeros, scale_type)
                        }
                        None => PerBlockAffine::new_symmetric(axis, len, scales, scale_type),
                    }
                    .and_then(|q| {
                        q.validate_against_shape_axis(extent).map(|()| Theirs::PerBlockAffine(q))
                    })
                }
            }
        }
        (scheme, granularity) => {
            return Err(cannot_hold(format_args!("{scheme:?} quantization by {granularity:?}")));
        }
    };
    let theirs = theirs.map_err(|cause| cannot_hold(format_args!("{spec}: {cause}")))?;
    check_element(&theirs, spec).map(|()| theirs)
}

fn check_element(theirs: &Theirs, spec: &TensorSpec) -> Result<()> {
    if !theirs.is_valid_storage_type(dtype::export(spec.dtype(), &Attributes::new())?) {
        let (scheme, dtype) = (theirs.scheme_tag(), spec.dtype());
        return Err(cannot_hold(format_args!("{scheme:?} quantization of {dtype} elements")));
    }
    Ok(())
}

/// Widens scales, which changes none of them.
fn to_float32<'a>(dtype: &DType, scales: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    let widen: fn(u16) -> f32 = match dtype {
        DType::Float32 => return Ok(scales.into()),
        DType::Float16 => |bits| f16::from_bits(bits).to_f32(),
        DType::BFloat16 => |bits| bf16::from_bits(bits).to_f32(),
        _ => return Err(cannot_hold(format_args!("{dtype} scales for this quantization"))),
    };
    let scales = read_indices(dtype, scales).into_iter();
    Ok(scales.flat_map(|bits| widen(bits as u16).to_le_bytes()).collect())
}

/// Gives zero points Hurray's one type for them, if each fits it.
fn to_int32<'a>(dtype: &DType, zeros: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    let unused_bits = match dtype {
        DType::Int32 => return Ok(zeros.into()),
        DType::Int8 | DType::Int16 | DType::Int64 => 64 - dtype.bits(),
        DType::UInt8 | DType::UInt16 | DType::UInt32 => 0,
        _ => return Err(cannot_hold(format_args!("{dtype} zero points"))),
    };
    let mut zeros = read_indices(dtype, zeros);
    for bits in &mut zeros {
        let zero = (*bits << unused_bits).cast_signed() >> unused_bits;
        i32::try_from(zero).map_err(|_| cannot_hold(format_args!("the zero point {zero}")))?;
        *bits = zero.cast_unsigned();
    }
    Ok(write_indices(&DType::Int32, zeros))
}
