//! NumPy's type strings, such as `<f4`, to and from element types.

use tensorwire_codec::{Brief, DType};

use crate::Result;
use crate::error::{KEEP_IN_TWR, error};

/// Each type's kind and size, and its one-letter code.
static DTYPES: [(&str, &str, DType); 14] = [
    ("b1", "?", DType::Bool),
    ("i1", "b", DType::Int8),
    ("i2", "h", DType::Int16),
    ("i4", "i", DType::Int32),
    ("i8", "q", DType::Int64),
    ("u1", "B", DType::UInt8),
    ("u2", "H", DType::UInt16),
    ("u4", "I", DType::UInt32),
    ("u8", "Q", DType::UInt64),
    ("f2", "e", DType::Float16),
    ("f4", "f", DType::Float32),
    ("f8", "d", DType::Float64),
    ("c8", "F", DType::Complex64),
    ("c16", "D", DType::Complex128),
];

/// The element type, and the width of the numbers whose bytes must be reversed (1 for none).
pub(super) fn parse(descr: &str) -> Result<(DType, usize)> {
    let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    let known =
        DTYPES.iter().find(|(sized, letter, dtype)| [*sized, letter, dtype.name()].contains(&code));
    let Some((sized, _, dtype)) = known else { return Err(refusal(descr, code)) };
    // The two halves of a complex number are swapped apart.
    let number_bytes = dtype.bits() as usize / if sized.starts_with('c') { 16 } else { 8 };
    Ok((dtype.clone(), if descr.starts_with('>') { number_bytes } else { 1 }))
}

fn refusal(descr: &str, code: &str) -> crate::Error {
    const LOST_TYPE: &str = "numpy.save forgets types such as bfloat16 and float8; \
        save the array with tensorwire.save, or viewed as integers";
    const NUMBERS_ONLY: &str = "save only arrays of numbers or booleans";
    let (what, hint) = match code.as_bytes() {
        [b'O', ..] => ("object arrays are stored as a pickle, which is never loaded", NUMBERS_ONLY),
        [b'V', ..] | b"f1" => ("void or raw bytes do not say what they hold", LOST_TYPE),
        [b'U' | b'S' | b'a' | b'T', ..] => ("strings are not tensor elements", NUMBERS_ONLY),
        [b'M', ..] => ("datetime64 is not a tensor element", "save the array viewed as int64"),
        [b'm', ..] => ("timedelta64 is not a tensor element", "save the array viewed as int64"),
        b"f12" | b"f16" | b"c24" | b"c32" | b"g" | b"G" => (
            "long double (float128) differs between platforms",
            "save the array as float64 or complex128",
        ),
        _ => ("the type is unknown", NUMBERS_ONLY),
    };
    error!(Unsupported, "unsupported NumPy type '{}': {what}", Brief(descr)).with_hint(hint)
}

/// The type string that `numpy.save` writes on a little-endian machine.
pub(super) fn descr(dtype: &DType) -> Result<String> {
    match DTYPES.iter().find(|(_, _, known)| known == dtype) {
        Some((sized, ..)) => Ok(format!("{}{sized}", if dtype.bits() == 8 { '|' } else { '<' })),
        None => Err(error!(Unsupported, "NumPy's files have no element type {dtype}")
            .with_hint(KEEP_IN_TWR)),
    }
}
