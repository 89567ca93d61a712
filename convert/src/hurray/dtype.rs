//! Element types, both ways.

use hurray_core::{ElementType, ExtensionTypeDescriptor, TensorDescriptor};
use tensorwire_codec::{Attributes, DType};

use super::attributes::{self, EXTENSION_TYPE};
use super::refusal::{cannot_hold, narrow};
use crate::Result;
use crate::error::error;

const SHARED: [(ElementType, DType); 25] = [
    (ElementType::Bool, DType::Bit),
    (ElementType::Int2, DType::Int2),
    (ElementType::Int4, DType::Int4),
    (ElementType::Int8, DType::Int8),
    (ElementType::Int16, DType::Int16),
    (ElementType::Int32, DType::Int32),
    (ElementType::Int64, DType::Int64),
    (ElementType::Uint2, DType::UInt2),
    (ElementType::Uint4, DType::UInt4),
    (ElementType::Uint8, DType::UInt8),
    (ElementType::Uint16, DType::UInt16),
    (ElementType::Uint32, DType::UInt32),
    (ElementType::Uint64, DType::UInt64),
    (ElementType::Float16, DType::Float16),
    (ElementType::BFloat16, DType::BFloat16),
    (ElementType::Float32, DType::Float32),
    (ElementType::Float64, DType::Float64),
    (ElementType::Complex64, DType::Complex64),
    (ElementType::Complex128, DType::Complex128),
    (ElementType::Float8E4M3, DType::Float8E4M3Fn),
    (ElementType::Float8E5M2, DType::Float8E5M2),
    (ElementType::Float8E8M0, DType::Float8E8M0Fnu),
    (ElementType::Float6E2M3, DType::Float6E2M3Fn),
    (ElementType::Float6E3M2, DType::Float6E3M2Fn),
    (ElementType::Float4E2M1, DType::Float4E2M1Fn),
];

const FLOAT128: &str = "float128";
/// Followed by the type's tag in hexadecimal.
const PRIVATE: &str = "hurray.private_";

/// Our type for one that both formats name.
pub(super) fn shared(theirs: ElementType) -> Option<DType> {
    SHARED.into_iter().find_map(|(known, ours)| (known == theirs).then_some(ours))
}

/// Our type for a descriptor's elements.
pub(super) fn import(descriptor: &TensorDescriptor) -> Result<DType> {
    let theirs = descriptor.element_type;
    Ok(match (shared(theirs), &descriptor.extension_type) {
        (Some(ours), _) => ours,
        (None, Some(details)) => {
            DType::extension(&format!("{PRIVATE}{:02x}", theirs.tag()), stored_bits(details))?
        }
        (None, None) => DType::extension(FLOAT128, 128)?,
    })
}

/// Hurray's type for ours. Both `bool` and `bit` give its packed bool.
pub(super) fn export(ours: &DType, attributes: &Attributes) -> Result<ElementType> {
    let found = match ours {
        DType::Bool => Some(ElementType::Bool),
        DType::Extension(_) if (ours.name(), ours.bits()) == (FLOAT128, 128) => {
            Some(ElementType::Float128)
        }
        DType::Extension(_) => {
            let fits = restore(attributes)?.is_some_and(|own| stored_bits(&own) == ours.bits());
            let tag = ours.name().strip_prefix(PRIVATE).map(|hex| u8::from_str_radix(hex, 16));
            match tag {
                Some(Ok(tag @ 0xf0..=0xfe)) if fits => Some(ElementType::Extension(tag)),
                _ => None,
            }
        }
        _ => SHARED.iter().find_map(|(theirs, known)| (known == ours).then_some(*theirs)),
    };
    found.ok_or_else(|| cannot_hold(format_args!("the type {ours}")))
}

/// Hurray rounds a width of more than a byte down to whole bytes when it sizes a buffer.
fn stored_bits(details: &ExtensionTypeDescriptor) -> u32 {
    if details.bit_width < 8 { details.bit_width } else { details.bit_width / 8 * 8 }
}

/// Keeps the description of a private type.
pub(super) fn record(details: &ExtensionTypeDescriptor, attributes: &mut Attributes) {
    let fields = [
        details.bit_width,
        details.is_float.into(),
        details.is_signed.into(),
        details.sign_bits.into(),
        details.exponent_bits.into(),
        details.mantissa_bits.into(),
        details.exponent_bias,
        details.has_nan.into(),
        details.has_inf.into(),
    ];
    attributes::insert_list(attributes, EXTENSION_TYPE, fields.map(u64::from));
}

/// The reverse of [`record`].
pub(super) fn restore(attributes: &Attributes) -> Result<Option<ExtensionTypeDescriptor>> {
    let Some(fields) = attributes::list(attributes, EXTENSION_TYPE)? else { return Ok(None) };
    let &[width @ (1..), float, signed, sign, exponent, mantissa, bias, nan, inf] = &fields[..]
    else {
        return Err(error!(Invalid, "the attribute {EXTENSION_TYPE} does not describe a type"));
    };
    Ok(Some(ExtensionTypeDescriptor {
        bit_width: narrow(width, "a type's width")?,
        packing_factor: (8 / width).max(1) as u8,
        is_float: float != 0,
        is_signed: signed != 0,
        sign_bits: narrow(sign, "a count of sign bits")?,
        exponent_bits: narrow(exponent, "a count of exponent bits")?,
        mantissa_bits: narrow(mantissa, "a count of mantissa bits")?,
        exponent_bias: narrow(bias, "an exponent's bias")?,
        has_nan: nan != 0,
        has_inf: inf != 0,
    }))
}
