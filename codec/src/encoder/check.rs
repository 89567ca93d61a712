//! Holds the bytes that a caller puts to what their item's head has promised.

use crc32fast::Hasher;

use crate::Result;
use crate::error::error;
use crate::validate::content::ContentCheck;

#[derive(Debug)]
pub(super) enum Check {
    Tensor(Box<ContentCheck>),
    /// A long value is handed to the caller to put. Other bytes might not be UTF-8.
    LongValue {
        left: usize,
        crc: u32,
        seen: Hasher,
    },
}

impl Check {
    /// `None` if there is no such value.
    pub(super) fn for_long_value(bytes: &[u8]) -> Option<Self> {
        (!bytes.is_empty()).then(|| Self::LongValue {
            left: bytes.len(),
            crc: crc32fast::hash(bytes),
            seen: Hasher::new(),
        })
    }

    /// Takes the next bytes of the payload, which lie within one buffer.
    pub(super) fn feed(&mut self, piece: &[u8]) -> Result<()> {
        match self {
            Self::Tensor(check) => check.feed(piece),
            Self::LongValue { left, crc, seen } => {
                seen.update(piece);
                *left -= piece.len();
                if *left == 0 && seen.clone().finalize() != *crc {
                    return Err(error!(Misuse, "the payload is not the value that was begun"));
                }
                Ok(())
            }
        }
    }
}
