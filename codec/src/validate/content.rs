//! Checks a tensor's bytes as they pass, in pieces of any size and in constant memory: indices are
//! in bounds, pointers and lengths add up, and tail bits are zero.

use arrayvec::ArrayVec;

use crate::error::error;
use crate::{IndexType, Layout, Result, TensorSpec};

#[derive(Debug)]
pub(crate) struct ContentCheck {
    spec: TensorSpec,
    buffer: usize,
    /// Bytes of that buffer seen so far.
    seen: u64,
    /// The start of an index that the last piece cut through.
    carry: ArrayVec<u8, 8>,
    /// Indices of that buffer seen so far.
    count: u64,
    /// The last pointer, or the sum of the sequences' lengths.
    running: u64,
    /// The pages that the sequences so far need.
    pages: u64,
}

impl ContentCheck {
    /// `None` if every byte pattern is valid, as for most tensors.
    #[inline]
    pub(crate) fn for_spec(spec: &TensorSpec) -> Option<Box<Self>> {
        (!spec.is_plain() || spec.dtype().bits() < 8).then(|| Self::new(spec))
    }

    fn new(spec: &TensorSpec) -> Box<Self> {
        let (spec, carry) = (spec.clone(), ArrayVec::new());
        Box::new(Self { spec, buffer: 0, seen: 0, carry, count: 0, running: 0, pages: 0 })
    }

    /// Takes the next bytes of the payload, which lie within one buffer.
    pub(crate) fn feed(&mut self, mut bytes: &[u8]) -> Result<()> {
        let Some(&last) = bytes.last() else { return Ok(()) };
        while self.seen == self.spec.buffer_lens()[self.buffer] {
            (self.buffer, self.seen, self.count) = (self.buffer + 1, 0, 0);
        }
        self.seen += bytes.len() as u64;
        let tail_bits = self.spec.tail_bits(self.buffer);
        if self.seen == self.spec.buffer_lens()[self.buffer]
            && tail_bits > 0
            && last >> tail_bits != 0
        {
            return Err(error!(Invalid, "the bits after the last packed element are not zero"));
        }
        let Some(index_type) = self.index_type() else { return Ok(()) };
        let width = index_type.width();
        if !self.carry.is_empty() {
            let (rest, after) = bytes.split_at(bytes.len().min(width - self.carry.len()));
            self.carry.extend(rest.iter().copied());
            if self.carry.len() < width {
                return Ok(());
            }
            let index = index_type.read(&self.carry.take());
            self.check_index(index)?;
            bytes = after;
        }
        let mut indices = bytes.chunks_exact(width);
        indices.try_for_each(|index| self.check_index(index_type.read(index)))?;
        self.carry.extend(indices.remainder().iter().copied());
        Ok(())
    }

    /// The type of the current buffer, if it holds indices.
    fn index_type(&self) -> Option<IndexType> {
        match (self.spec.layout(), self.buffer) {
            (Layout::Coo { index_type, .. }, 0)
            | (
                Layout::Csr { index_type, .. }
                | Layout::Csc { index_type, .. }
                | Layout::Paged { index_type, .. },
                0 | 1,
            ) => Some(*index_type),
            _ => None,
        }
    }

    fn check_index(&mut self, index: i128) -> Result<()> {
        let at = self.count;
        self.count += 1;
        let shape = self.spec.shape();
        let below = |bound: u64, what: &str, entry: u64| {
            u64::try_from(index).ok().filter(|&index| index < bound).ok_or_else(|| {
                error!(
                    Invalid,
                    "{what} {index} at entry {entry} is out of bounds: it must be below {bound}"
                )
            })
        };
        match (self.spec.layout(), self.buffer) {
            (&Layout::Coo { entries, .. }, _) => {
                below(shape[(at / entries) as usize], "coordinate", at % entries)?;
            }
            (&(Layout::Csr { entries, .. } | Layout::Csc { entries, .. }), 0) => {
                let pointer = below(entries + 1, "pointer", at)?;
                let major = shape[usize::from(matches!(self.spec.layout(), Layout::Csc { .. }))];
                if pointer < self.running
                    || (at == 0 && pointer != 0)
                    || (at == major && pointer != entries)
                {
                    return Err(error!(
                        Invalid,
                        "pointer {pointer} at entry {at} is out of order: pointers rise from 0 to {entries}"
                    ));
                }
                self.running = pointer;
            }
            (Layout::Csr { .. }, _) => _ = below(shape[1], "column", at)?,
            (Layout::Csc { .. }, _) => _ = below(shape[0], "row", at)?,
            (&Layout::Paged { page_len, sequences, table_len, .. }, 0) => {
                let len = below(shape[0] - self.running + 1, "sequence length", at)?;
                self.running += len;
                self.pages += len.div_ceil(page_len);
                if self.count == sequences && (self.running, self.pages) != (shape[0], table_len) {
                    let (tokens, pages, declared) = (self.running, self.pages, shape[0]);
                    return Err(error!(
                        Invalid,
                        "the sequences hold {tokens} tokens in {pages} pages, but the shape has \
                         {declared} tokens and the block table {table_len} entries"
                    ));
                }
            }
            (&Layout::Paged { pages, .. }, _) => _ = below(pages, "block table page", at)?,
            _ => unreachable!("only these layouts have index buffers"),
        }
        Ok(())
    }
}
