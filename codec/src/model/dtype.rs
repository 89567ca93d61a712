//! Element types, under the names that NumPy, ml_dtypes and PyTorch use.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::error::error;
use crate::text::Escaped;
use crate::{Error, Result};

macro_rules! dtypes {
    ($($variant:ident = $code:literal, $name:literal, $bits:literal;)+) => {
        /// The type of a tensor's elements.
        ///
        /// Elements are little-endian. Those narrower than a byte are packed low bits first, with
        /// no padding between rows and zeros after the last.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`: ", $bits, " bits.")] $variant,)+
            /// A type that the format does not know, carried by name and width.
            Extension(ExtensionType),
        }

        impl DType {
            /// Every type but the extension type.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The width of each built-in type by its code, and 0 for other codes.
            pub(crate) const BITS: [u8; 256] = {
                let mut bits = [0; 256];
                $(bits[$code] = $bits;)+
                bits
            };

            /// The type's name, such as `bfloat16`.
            pub fn name(&self) -> &str {
                match self {
                    $(Self::$variant => $name,)+
                    Self::Extension(extension) => extension.name(),
                }
            }

            /// The width of one element.
            #[inline]
            pub fn bits(&self) -> u32 {
                match self {
                    $(Self::$variant => $bits,)+
                    Self::Extension(extension) => extension.bits(),
                }
            }

            #[inline]
            pub(crate) fn code(&self) -> u8 {
                match self {
                    $(Self::$variant => $code,)+
                    Self::Extension(_) => Self::EXTENSION_CODE,
                }
            }

            #[inline]
            pub(crate) fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }
    };
}

dtypes! {
    Bool = 1, "bool", 8;
    Bit = 2, "bit", 1;
    Int2 = 3, "int2", 2;
    Int4 = 4, "int4", 4;
    Int8 = 5, "int8", 8;
    Int16 = 6, "int16", 16;
    Int32 = 7, "int32", 32;
    Int64 = 8, "int64", 64;
    UInt2 = 9, "uint2", 2;
    UInt4 = 10, "uint4", 4;
    UInt8 = 11, "uint8", 8;
    UInt16 = 12, "uint16", 16;
    UInt32 = 13, "uint32", 32;
    UInt64 = 14, "uint64", 64;
    Float16 = 15, "float16", 16;
    BFloat16 = 16, "bfloat16", 16;
    Float32 = 17, "float32", 32;
    Float64 = 18, "float64", 64;
    Complex64 = 19, "complex64", 64;
    Complex128 = 20, "complex128", 128;
    Float8E4M3Fn = 21, "float8_e4m3fn", 8;
    Float8E4M3Fnuz = 22, "float8_e4m3fnuz", 8;
    Float8E5M2 = 23, "float8_e5m2", 8;
    Float8E5M2Fnuz = 24, "float8_e5m2fnuz", 8;
    Float8E8M0Fnu = 25, "float8_e8m0fnu", 8;
    Float6E2M3Fn = 26, "float6_e2m3fn", 6;
    Float6E3M2Fn = 27, "float6_e3m2fn", 6;
    Float4E2M1Fn = 28, "float4_e2m1fn", 4;
}

impl DType {
    pub(crate) const EXTENSION_CODE: u8 = 255;

    /// An extension type. Its name must not be empty or a built-in type's, and its width is 1 to 7
    /// bits or a whole number of bytes.
    pub fn extension(name: &str, bits: u32) -> Result<Self> {
        if name.is_empty() || name.parse::<Self>().is_ok() {
            return Err(error!(Invalid, "{name:?} cannot name an extension type"));
        }
        if bits == 0 || (bits > 8 && !bits.is_multiple_of(8)) {
            return Err(error!(Invalid, "extension type {name:?} cannot be {bits} bits wide"));
        }
        Ok(Self::Extension(ExtensionType(Arc::new((name.into(), bits)))))
    }

    /// The bytes that `count` packed elements take, or `None` from 2⁶³ up.
    #[inline]
    pub fn byte_len(&self, count: u64) -> Option<u64> {
        let bytes = (u128::from(count) * u128::from(self.bits())).div_ceil(8);
        i64::try_from(bytes).ok().map(i64::cast_unsigned)
    }

    pub(crate) fn is_integer(&self) -> bool {
        (Self::Int2.code()..=Self::UInt64.code()).contains(&self.code())
    }

    /// Whether this is one of the floats that quantized elements may decode to.
    pub(crate) fn is_wide_float(&self) -> bool {
        matches!(self, Self::Float16 | Self::BFloat16 | Self::Float32 | Self::Float64)
    }

    pub(crate) fn is_narrow_float(&self) -> bool {
        (Self::Float8E4M3Fn.code()..=Self::Float4E2M1Fn.code()).contains(&self.code())
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Escaped(self.name()).to_string())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.iter().find(|dtype| dtype.name() == name);
        found.cloned().ok_or_else(|| error!(Unsupported, "unknown element type {name:?}"))
    }
}

/// The name and width of a [`DType::Extension`]; made by [`DType::extension`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ExtensionType(Arc<(Box<str>, u32)>);

impl ExtensionType {
    /// The type's name.
    pub fn name(&self) -> &str {
        &self.0.0
    }

    /// The width of one element.
    pub fn bits(&self) -> u32 {
        self.0.1
    }
}
