//! The bytes of a stored block that are still to be read.

use super::error::{CodingError, ENDS_EARLY, Result, require};

pub(super) struct Input<'a>(pub(super) &'a [u8]);

impl<'a> Input<'a> {
    pub(super) fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or(ENDS_EARLY)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or(ENDS_EARLY)?;
        self.0 = rest;
        Ok(*array)
    }

    pub(super) fn byte(&mut self) -> Result<u8> {
        self.array().map(|[byte]| byte)
    }

    /// A varint of at most three bytes, which is enough for any count within a tile.
    pub(super) fn varint(&mut self) -> Result<usize> {
        let mut value = 0;
        for shift in [0, 7, 14] {
            let byte = self.byte()?;
            require(byte != 0 || shift == 0, "a varint is not in its shortest form")?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(CodingError::Malformed("a varint is too long"))
    }

    pub(super) fn finish(self) -> Result<()> {
        require(self.0.is_empty(), "bytes follow its end")
    }
}
