//! The byte layouts of the spec, each read and written in one place.

pub(crate) mod crc;
mod fields;
pub(crate) mod frame;
pub(crate) mod framing;
pub(crate) mod index;
pub(crate) mod parse;
pub(crate) mod print;
pub(crate) mod small;

/// The version of the format that this build writes.
pub const FORMAT_VERSION: u8 = 1;

/// The numbers that descriptors use, shared by [`parse`] and [`print`].
pub(crate) mod tag {
    // An item's first byte says which parts of its label follow.
    pub(super) const STRING_KEY: u8 = 1;
    pub(super) const INTEGER_KEY: u8 = 2;
    pub(super) const ORIGIN: u8 = 4;
    pub(super) const TIE: u8 = 8;
    pub(super) const ATTRIBUTES: u8 = 16;
    pub(crate) const EXTENSIONS: u8 = 32;

    /// The name of the critical field that makes long bytes a packed list.
    pub(super) const PACKED_LIST: &str = "packed-list";

    pub(super) const TENSOR: u8 = 1;
    pub(super) const VALUE: u8 = 2;
    pub(super) const LONG_STRING: u8 = 3;
    pub(super) const LONG_BYTES: u8 = 4;
    pub(super) const LIST: u8 = 5;
    pub(super) const TUPLE: u8 = 6;
    pub(super) const MAP: u8 = 7;
    pub(super) const PARTITION: u8 = 8;
    pub(super) const REPLACING_OVERLAY: u8 = 9;
    pub(super) const ADDING_OVERLAY: u8 = 10;

    pub(super) const NULL: u8 = 0;
    pub(super) const FALSE: u8 = 1;
    pub(super) const TRUE: u8 = 2;
    pub(super) const NATURAL: u8 = 3;
    pub(super) const NEGATIVE: u8 = 4;
    pub(super) const FLOAT: u8 = 5;
    pub(super) const STRING: u8 = 6;
    pub(super) const BYTES: u8 = 7;

    pub(super) const ROW_MAJOR: u8 = 0;
    pub(super) const COLUMN_MAJOR: u8 = 1;
    pub(super) const STRIDED: u8 = 2;
    pub(super) const COO: u8 = 3;
    pub(super) const CSR: u8 = 4;
    pub(super) const CSC: u8 = 5;
    pub(super) const PAGED: u8 = 6;
    pub(super) const EXTENSION_LAYOUT: u8 = 255;

    pub(super) const UNQUANTIZED: u8 = 0;
    pub(super) const AFFINE: u8 = 1;
    pub(super) const NF4: u8 = 2;
    pub(super) const MX: u8 = 3;

    pub(super) const PER_TENSOR: u8 = 0;
    pub(super) const PER_CHANNEL: u8 = 1;
    pub(super) const PER_BLOCK: u8 = 2;

    /// In place of an element type: there are no zero points.
    pub(super) const NO_TYPE: u8 = 0;

    /// Root kinds, by their number.
    pub(super) const ROOTS: [Option<crate::Root>; 5] = {
        use crate::Root::*;
        [None, Some(List), Some(Tuple), Some(Map), Some(Single)]
    };
}
