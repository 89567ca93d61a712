//! A string of bits, low bits first, and the two codes for numbers in it.

use crate::coding::error::{CodingError, ENDS_EARLY, Result, require};

/// The most bits that are moved at once: what a `u64` holds at any offset in a byte.
const CHUNK: u32 = 56;

const fn ones(bits: u32) -> u64 {
    (1 << bits) - 1
}

/// Writes into a buffer, and drops what does not fit.
#[derive(Default)]
pub(super) struct BitWriter<'a> {
    buffer: &'a mut [u8],
    at: usize,
    pending: u64,
    pending_bits: u32,
}

impl<'a> BitWriter<'a> {
    /// The last 8 bytes of `buffer` are slack.
    pub(super) fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, at: 0, pending: 0, pending_bits: 0 }
    }

    /// Writes `value`, which has at most `bits` bits, and those at most [`CHUNK`].
    #[inline(always)]
    pub(super) fn bits(&mut self, value: u64, bits: u32) {
        self.pending |= value << self.pending_bits;
        self.pending_bits += bits;
        if let Some(bytes) = self.buffer.get_mut(self.at..self.at + 8) {
            bytes.copy_from_slice(&self.pending.to_le_bytes());
        }
        self.at += self.pending_bits as usize / 8;
        self.pending >>= self.pending_bits & !7;
        self.pending_bits %= 8;
    }

    /// Writes `zeros` zeros, a one, and the low `bits` bits of `value`.
    #[inline(always)]
    fn prefixed(&mut self, mut zeros: u32, value: u64, bits: u32) {
        let value = value & ones(bits);
        if zeros + bits < CHUNK {
            return self.bits((value << 1 | 1) << zeros, zeros + 1 + bits);
        }
        while zeros >= CHUNK {
            self.bits(0, CHUNK);
            zeros -= CHUNK;
        }
        self.bits(1 << zeros, zeros + 1);
        self.bits(value & ones(32), bits.min(32));
        self.bits(value >> 32, bits.saturating_sub(32));
    }

    /// The Rice code, which suits the gaps between independent events.
    #[inline(always)]
    pub(super) fn rice(&mut self, value: u64, order: u32) {
        self.prefixed((value >> order) as u32, value, order);
    }

    /// The exponential Golomb code, which suits numbers of any size. `value` is below 2⁶³.
    #[inline(always)]
    pub(super) fn golomb(&mut self, value: u64, order: u32) {
        let value = value + (1 << order);
        self.prefixed(value.ilog2() - order, value, value.ilog2());
    }

    /// The bytes, unless some did not fit.
    pub(super) fn finish(self) -> Option<&'a [u8]> {
        let len = self.at + usize::from(self.pending_bits > 0);
        (len + 8 <= self.buffer.len()).then(|| &self.buffer[..len])
    }
}

/// The length of [`BitWriter::golomb`]'s code.
pub(super) fn golomb_len(value: u64, order: u32) -> u32 {
    2 * (value + (1 << order)).ilog2() + 1 - order
}

/// Reads zeros past the end. Every number has a one, so reading stops soon after; and
/// [`finish`](Self::finish) notices in any case.
#[derive(Clone, Copy)]
pub(super) struct BitReader<'a> {
    bytes: &'a [u8],
    /// In bits.
    at: u64,
}

impl<'a> BitReader<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    /// At least the next [`CHUNK`] bits.
    #[inline(always)]
    fn peek(&self) -> u64 {
        let at = (self.at / 8) as usize;
        let word = match self.bytes.get(at..at + 8).and_then(<[u8]>::first_chunk) {
            Some(bytes) => u64::from_le_bytes(*bytes),
            None => last_word(self.bytes, at),
        };
        word >> (self.at % 8)
    }

    /// Reads at most [`CHUNK`] bits.
    #[inline(always)]
    pub(super) fn bits(&mut self, bits: u32) -> u64 {
        let value = self.peek() & ones(bits);
        self.at += u64::from(bits);
        value
    }

    /// Counts the zeros before the next one, and reads that too.
    #[inline(always)]
    fn zeros(&mut self) -> Result<u64> {
        let start = self.at;
        while self.peek() == 0 {
            if self.at >= 8 * self.bytes.len() as u64 {
                return Err(ENDS_EARLY);
            }
            self.at += u64::from(CHUNK);
        }
        self.at += u64::from(self.peek().trailing_zeros()) + 1;
        Ok(self.at - 1 - start)
    }

    /// Fills `values` from Rice codes, whose `order` is below 16. A number too large for any use
    /// saturates.
    pub(super) fn rice(&mut self, order: u32, values: &mut [u32]) -> Result<()> {
        // A local reader stays in registers.
        let (mut this, mut done) = (*self, 0);
        while done < values.len() {
            // Taking several codes from one word keeps the wait for a load out of most of them.
            if let Some(values) = values[done..].first_chunk_mut::<3>() {
                let (mut word, mut used) = (this.peek(), 0);
                for value in values {
                    let zeros = word.trailing_zeros();
                    *value = zeros << order | (word.wrapping_shr(zeros + 1) & ones(order)) as u32;
                    (word, used) = (word.wrapping_shr(zeros + 1 + order), used + zeros + 1 + order);
                }
                if used <= CHUNK {
                    (this.at, done) = (this.at + u64::from(used), done + 3);
                    continue;
                }
            }
            let value = this.zeros()?.min(u32::MAX.into()) << order | this.bits(order);
            (values[done], done) = (value.try_into().unwrap_or(u32::MAX), done + 1);
        }
        *self = this;
        Ok(())
    }

    #[inline(always)]
    pub(super) fn golomb(&mut self, order: u32) -> Result<u64> {
        let bits = self.zeros()? + u64::from(order);
        if bits > 63 {
            return Err(CodingError::Malformed("a number has over 64 bits"));
        }
        let bits = bits as u32;
        let value = match bits {
            ..=CHUNK => self.bits(bits),
            _ => self.bits(32) | self.bits(bits - 32) << 32,
        };
        Ok((1 << bits | value) - (1 << order))
    }

    pub(super) fn finish(self) -> Result<()> {
        let len = 8 * self.bytes.len() as u64;
        if self.at > len {
            return Err(ENDS_EARLY);
        }
        require(len - self.at < 8, "bytes follow its end")?;
        require(self.peek() == 0, "an unused bit is not zero")
    }
}

#[cold]
fn last_word(bytes: &[u8], at: usize) -> u64 {
    bytes.iter().skip(at).rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}
