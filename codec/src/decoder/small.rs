//! A shortcut for the commonest frame: a small plain tensor at the top level that has arrived whole.
//!
//! It makes every check that the two ordinary steps would, without the state between them. If any
//! check fails it changes nothing and declines, and the ordinary steps then name the fault.

use super::{Decoder, NEXT_FRAME, State};
use crate::TensorSpec;
use crate::wire::crc::crc32;
use crate::wire::frame::{Header, Prefix, kind};
use crate::wire::parse::Simple;

impl Decoder {
    /// Consumes the prefix and payload of such a frame, describes it in `simple`, and returns their
    /// length. It also declines a tensor that is not the one `expected`.
    pub(crate) fn small_tensor(
        &mut self,
        input: &[u8],
        simple: &mut Simple,
        expected: Option<&TensorSpec>,
    ) -> Option<usize> {
        if !matches!(self.state, State::Prefix { .. })
            || self.offset == 0
            || !self.grammar.is_at_top_level()
        {
            return None;
        }
        let header = Header::parse(input.first_chunk()?).ok()?;
        header.check(self.offset, &self.grammar.limits).ok()?;
        if header.kind != kind::ITEM || header.block_count() != 1 {
            return None;
        }
        let len = header.prefix_len() + header.payload_len as usize;
        let payload = input.get(header.prefix_len()..len)?;
        let prefix = Prefix::verify(header, input).ok()?;
        let key = simple.parse(prefix.descriptor)?;
        prefix.check_chain(self.chain).ok()?;
        if simple.byte_len != header.payload_len
            || expected.is_some_and(|spec| !simple.is(spec))
            || crc32(payload) != u32::from_le_bytes(prefix.table[0])
            || !self.grammar.small_tensor(&prefix, key)
        {
            return None;
        }
        (self.offset, self.chain) = (self.offset + len as u64, header.chain);
        self.state = match header.padding_len() {
            0 => NEXT_FRAME,
            len => State::Padding { len },
        };
        Some(len)
    }
}
