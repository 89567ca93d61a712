//! Finds the elements of a tensor in the extension layout. Every address is checked before use.

use hurray_core::{LayoutDescriptor, TensorDescriptor};
use tensorwire_codec::{Attributes, Buffer, Layout, Limits, Tensor, TensorSpec};

use super::elements::{check_room, copy_element, take};
use super::refusal::invalid;
use super::tensor::{carried, native, parameter_count};
use super::{layout, sparse};
use crate::Result;
use crate::error::error;
use crate::limits::check_item_bytes;

/// Above this many steps along all axes together, a table of them is not worth its memory.
const MAX_TABLED_STEPS: u64 = 1 << 22;

/// Rewrites a tensor of the extension layout `hurray` in a layout of our own, with the same type,
/// shape and quantization.
pub fn densify(tensor: &Tensor, limits: &Limits) -> Result<Tensor> {
    let Some(descriptor) = carried(tensor.spec())? else { return Ok(tensor.clone()) };
    if let Some(why) = why_opaque(&descriptor) {
        return Err(error!(Unsupported, "the elements of this Hurray tensor are unknown: {why}"));
    }
    let spec = tensor.spec().clone().with_layout(Layout::RowMajor)?;
    let buffers: Vec<_> = tensor.buffers().iter().map(|buffer| &buffer[..]).collect();
    let (parameters, own) = buffers.split_at(parameter_count(&spec));
    check_room(own.first().map_or(0, |values| values.len() as u64), tensor.spec().byte_len())?;
    if let Some((layout, ours)) = layout::import(&descriptor, &spec, own, &mut Attributes::new())? {
        return native(&spec, layout, &ours, parameters);
    }
    match &descriptor.layout {
        LayoutDescriptor::Csf(csf) => {
            let (layout, mut ours, entries) = sparse::import_csf(csf, own)?;
            ours.push(take(own.first(), "values", spec.dtype(), entries)?);
            native(&spec, layout, &ours, parameters)
        }
        _ => {
            check_item_bytes(limits, "the dense form", spec.byte_len())?;
            let values = gather(&descriptor, &spec, own[0])?;
            let parameters = tensor.buffers()[..parameters.len()].iter().cloned();
            Ok(Tensor::new(spec, parameters.chain([values]))?)
        }
    }
}

/// Whether a tensor is in the extension layout and [`densify`] cannot tell its elements.
pub(crate) fn is_opaque(spec: &TensorSpec) -> bool {
    matches!(carried(spec), Ok(Some(descriptor)) if why_opaque(&descriptor).is_some())
}

fn why_opaque(descriptor: &TensorDescriptor) -> Option<&'static str> {
    Some(match descriptor.layout {
        _ if descriptor.quantization.is_some() => "its quantization has no equal here",
        _ if descriptor.shape.has_dynamic() => "it has a dynamic dimension",
        LayoutDescriptor::PrivateExtension(_) => "its layout is private",
        LayoutDescriptor::BlockPaged(_) => "the lengths of its sequences are not recorded",
        _ => return None,
    })
}

/// The elements in row-major order, for a layout that gives each an address.
fn gather(descriptor: &TensorDescriptor, spec: &TensorSpec, source: &[u8]) -> Result<Buffer> {
    let (shape, bits) = (spec.shape(), u64::from(spec.dtype().bits()));
    let mut values = Buffer::zeroed(spec.buffer_lens()[parameter_count(spec)])?;
    if spec.element_count() == 0 {
        return Ok(values);
    }
    let addresses = Addresses::new(descriptor)?;
    let (target, mut index) = (&mut values[..], vec![0; shape.len()]);
    let start = i128::from(descriptor.byte_offset) * 8;
    let last = source.len() as i128 * 8 - i128::from(bits);
    for position in 0..spec.element_count() {
        let from = start + addresses.of(&index)? * i128::from(bits);
        if !(0..=last).contains(&from) {
            let len = source.len();
            return Err(error!(
                Invalid,
                "element {index:?} is out of bounds: the buffer has {len} bytes"
            ));
        }
        copy_element(bits, source, from as u64, target, position * bits);
        for (coordinate, &extent) in index.iter_mut().zip(shape).rev() {
            *coordinate += 1;
            if *coordinate < extent {
                break;
            }
            *coordinate = 0;
        }
    }
    Ok(values)
}

/// hurray-core's addresses. On any layout but Hilbert's, an address is a sum of one term for each
/// axis, and looking those up is many times faster than asking for each element.
struct Addresses<'a> {
    descriptor: &'a TensorDescriptor,
    terms: Option<Vec<Vec<i64>>>,
}

impl<'a> Addresses<'a> {
    fn new(descriptor: &'a TensorDescriptor) -> Result<Self> {
        let shape = descriptor.shape.dims();
        let mut addresses = Self { descriptor, terms: None };
        match &descriptor.layout {
            // hurray-core adds these up without a check.
            LayoutDescriptor::Morton(morton)
                if morton.morton_bits.iter().any(|&bits| bits > 64) =>
            {
                return Err(error!(
                    Invalid,
                    "a Morton code cannot have {:?} bits", morton.morton_bits
                ));
            }
            LayoutDescriptor::Hilbert(_) => return Ok(addresses),
            _ if shape.iter().sum::<u64>() > MAX_TABLED_STEPS => return Ok(addresses),
            _ => {}
        }
        let along = |axis: usize| {
            let mut index = vec![0; shape.len()];
            let terms = (0..shape[axis]).map(|step| {
                index[axis] = step;
                addresses.ask(&index)
            });
            terms.collect::<Result<_>>()
        };
        addresses.terms = Some((0..shape.len()).map(along).collect::<Result<_>>()?);
        Ok(addresses)
    }

    /// Where an element is, in elements from the byte offset.
    fn of(&self, index: &[u64]) -> Result<i128> {
        let Some(terms) = &self.terms else { return self.ask(index).map(i128::from) };
        Ok(terms.iter().zip(index).map(|(axis, &step)| i128::from(axis[step as usize])).sum())
    }

    fn ask(&self, index: &[u64]) -> Result<i64> {
        let TensorDescriptor { layout, shape, .. } = self.descriptor;
        Ok(layout.element_offset(index, shape).map_err(invalid)?.cast_signed())
    }
}
