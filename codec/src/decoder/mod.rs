//! The byte state machine. It copies no payload, and hands out only what it has verified.
//!
//! This file steps through the bytes of a frame; [`grammar`] says which frame may come next.
//!
//! ```text
//! Prefix ──▶ Block ──▶ … ──▶ Block ──▶ Padding ──▶ Prefix ──▶ … ──▶ Done     any ──▶ Failed
//! ```

mod grammar;
mod small;

use grammar::Grammar;

use crate::error::error;
use crate::memory::reserve;
use crate::wire::frame::{
    CHAIN_SEED, HEADER_LEN, Header, Prefix, SIGNATURE, check_crc, check_padding,
};
use crate::wire::small::SmallTensor;
use crate::{Coding, Error, Head, ItemPath, Limits, Preamble, Result, Summary};

/// Turns bytes into [`Event`]s.
///
/// The caller keeps the bytes that were not consumed, and offers them again with more. The decoder
/// moves on only once [`wants`](Self::wants) bytes are there, so its result does not depend on how
/// the input was cut, and a block may be offered from wherever it was read to. An error is sticky.
///
/// It refuses a compressed stream or a delta, whose blocks are not there to be lent. An
/// [`Inbox`](crate::Inbox) reads those.
#[derive(Debug)]
pub struct Decoder {
    state: State,
    /// The offset of the first byte not yet consumed.
    offset: u64,
    chain: u64,
    /// The current frame's block CRCs.
    table: Vec<[u8; 4]>,
    grammar: Grammar,
    /// What the shortcut took last.
    small: SmallTensor,
}

#[derive(Debug)]
enum State {
    /// Before a frame. It wants a header at first, then the whole prefix that the header declares.
    Prefix {
        wants: usize,
    },
    Block(Blocks),
    Padding {
        len: usize,
    },
    Done,
    Failed(Error),
}

const NEXT_FRAME: State = State::Prefix { wants: HEADER_LEN };

/// The blocks of a frame that are still to come. Its lengths are of bytes as they are stored; what
/// those stand for is the [`Grammar`]'s business.
#[derive(Clone, Copy, Debug)]
struct Blocks {
    /// The next one's place in the table.
    index: usize,
    block_len: u64,
    left: u64,
    padding: usize,
}

impl Blocks {
    fn of(header: &Header) -> Self {
        let (block_len, padding) = (header.block_len(), header.padding_len());
        Self { index: 0, block_len, left: header.payload_len, padding }
    }

    #[inline]
    fn next_len(&self) -> usize {
        self.block_len.min(self.left) as usize
    }

    /// The state behind the next block.
    #[inline]
    fn pass(self) -> State {
        match self.left - self.next_len() as u64 {
            0 => State::before_padding(self.padding),
            left => State::Block(Self { index: self.index + 1, left, ..self }),
        }
    }
}

impl State {
    #[inline]
    fn before_padding(len: usize) -> Self {
        if len == 0 { NEXT_FRAME } else { Self::Padding { len } }
    }
}

/// Something that the [`Decoder`] has verified.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The start of the stream.
    Preamble(Preamble),
    /// The start of an item.
    Head(Head),
    /// The next bytes of the current tensor's payload. A block lies within one buffer.
    Block(&'a [u8]),
    /// The end of a group that declared no count.
    Close,
    /// The current top-level item is withdrawn, with all of it that has come so far.
    Cancel,
    /// The writer is alive.
    Ping,
    /// The stream is complete.
    End(Summary),
}

/// The outcome of one call of [`Decoder::decode`].
#[derive(Debug)]
pub struct Step<'a> {
    consumed: usize,
    event: Option<Event<'a>>,
}

impl<'a> Step<'a> {
    /// How many bytes were consumed. 0 means that more are needed, or that the stream has ended.
    #[inline]
    pub fn consumed(&self) -> usize {
        self.consumed
    }

    /// What those bytes said, if anything.
    #[inline]
    pub fn into_event(self) -> Option<Event<'a>> {
        self.event
    }
}

impl Default for Decoder {
    fn default() -> Self {
        Self::new(Limits::default())
    }
}

impl Decoder {
    /// A decoder at the start of a stream.
    pub fn new(limits: Limits) -> Self {
        Self {
            state: NEXT_FRAME,
            offset: 0,
            chain: CHAIN_SEED,
            table: Vec::new(),
            grammar: Grammar::new(limits),
            small: SmallTensor::default(),
        }
    }

    /// Takes one step over the front of `input`.
    #[inline]
    pub fn decode<'a>(&mut self, input: &'a [u8]) -> Result<Step<'a>> {
        self.advance(input, None)
    }

    /// How many bytes the next step needs; 0 after the end or an error.
    #[inline]
    pub fn wants(&self) -> usize {
        match self.state {
            State::Prefix { wants } => wants,
            State::Block(blocks) => blocks.next_len(),
            State::Padding { len } => len,
            State::Done | State::Failed(_) => 0,
        }
    }

    /// Whether those bytes are a tensor's as they are to be kept, so that a driver may read them
    /// straight into its buffer.
    #[inline]
    pub fn wants_block(&self) -> bool {
        matches!(self.state, State::Block(_))
            && self.grammar.is_tensor_frame()
            && self.grammar.coded.is_none()
    }

    /// How the last item that began is stored, unless that is as it is.
    pub fn coding(&self) -> Option<Coding> {
        self.grammar.coded.map(|coded| coded.coding)
    }

    /// The bytes of the current tensor that have not come as blocks yet.
    #[inline]
    pub fn payload_left(&self) -> u64 {
        self.grammar.tensor_left()
    }

    /// The offset of the first byte that has not been consumed.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The path of the last item that began.
    pub fn path(&self) -> ItemPath {
        self.grammar.nesting.path()
    }

    /// How many composites still await members.
    #[inline]
    pub fn depth(&self) -> usize {
        self.grammar.nesting.depth()
    }

    /// Says that the input has ended, with `unconsumed` bytes left over. Fails unless the stream had.
    pub fn finish(&mut self, unconsumed: usize) -> Result<()> {
        match (&self.state, self.offset + unconsumed as u64) {
            (State::Done, _) => Ok(()),
            (State::Failed(error), _) => Err(error.clone()),
            (_, 0) => {
                Err(self.fail(error!(Empty, "the input is empty: it ended before a stream began")))
            }
            (_, len) => {
                Err(self.fail(self.grammar.cut("the stream is truncated").with_offset(len)))
            }
        }
    }

    /// Accepts coded streams. [`decode`](Self::decode) verifies a coded block's stored bytes and
    /// passes over it, so a compressed one must go to [`expand`](Self::expand) to be seen.
    pub(crate) fn with_codings(mut self) -> Self {
        self.grammar.takes_codings = true;
        self
    }

    /// The coding and logical length of the block that the next step takes, if that is coded.
    #[inline]
    pub(crate) fn wants_coded(&self) -> Option<(Coding, usize)> {
        let State::Block(_) = self.state else { return None };
        self.grammar.coded_frame().map(|(coded, len)| (coded.coding, len))
    }

    /// The step over a compressed block, which is decoded into `place`. Says how many bytes it
    /// consumed.
    pub(crate) fn expand(&mut self, input: &[u8], place: &mut [u8]) -> Result<usize> {
        self.advance(input, Some(place)).map(|step| step.consumed)
    }

    /// The step over a [wanted block](Self::wants_block), whose `crc` was taken as it was copied.
    pub(crate) fn decode_copied(&mut self, block: &[u8], crc: u32) -> Result<()> {
        match self.state {
            State::Block(blocks) if self.table[blocks.index] == crc.to_le_bytes() => {
                self.grammar.block(block).map_err(|error| self.fail(error))?;
                (self.state, self.offset) = (blocks.pass(), self.offset + block.len() as u64);
                Ok(())
            }
            // The usual step says what is wrong.
            _ => self.decode(block).map(drop),
        }
    }

    /// The bytes of the current tensor that have come.
    pub(crate) fn payload_done(&self) -> u64 {
        self.grammar.tensor_done()
    }

    /// The offset of the top-level item that a cancel would withdraw, or has just withdrawn.
    #[inline]
    pub(crate) fn top_offset(&self) -> u64 {
        self.grammar.top_offset
    }

    pub(crate) fn limits(&self) -> Limits {
        self.grammar.limits
    }

    pub(crate) fn wants_prefix(&self) -> bool {
        matches!(self.state, State::Prefix { .. })
    }

    /// Moves past the current frame's blocks, which become the caller's to verify.
    pub(crate) fn skip_blocks(&mut self) {
        if let State::Block(Blocks { left, padding, .. }) = self.state {
            self.grammar.skip(left);
            self.offset += left;
            self.state = State::before_padding(padding);
        }
    }

    /// Makes `error` this decoder's last word, unless it has failed before.
    #[cold]
    fn fail(&mut self, error: Error) -> Error {
        if let State::Failed(first) = &self.state {
            return first.clone();
        }
        let error = self.locate(error);
        self.state = State::Failed(error.clone());
        error
    }

    pub(crate) fn locate(&self, error: Error) -> Error {
        error.with_offset(self.offset).with_path(self.grammar.path_in_progress())
    }

    #[inline]
    fn advance<'a>(&mut self, input: &'a [u8], place: Option<&mut [u8]>) -> Result<Step<'a>> {
        match self.step(input, place) {
            Ok(step) => {
                self.offset += step.consumed as u64;
                Ok(step)
            }
            Err(error) => Err(self.fail(error)),
        }
    }

    #[inline]
    fn step<'a>(&mut self, input: &'a [u8], place: Option<&mut [u8]>) -> Result<Step<'a>> {
        if self.offset == 0 && !input.iter().zip(SIGNATURE).all(|(&byte, sign)| byte == sign) {
            return Err(error!(NotAStream, "not a tensorwire stream: the signature is missing"));
        }
        let wanted = input.get(..self.wants());
        match (&self.state, wanted) {
            (State::Failed(error), _) => Err(error.clone()),
            (State::Done, _) | (_, None) => Ok(Step { consumed: 0, event: None }),
            (State::Prefix { .. }, Some(_)) => self.prefix(input),
            (&State::Block(blocks), Some(block)) => {
                check_crc("block", block, u32::from_le_bytes(self.table[blocks.index]))?;
                let event = match self.grammar.coded_frame() {
                    Some((coded, _)) => {
                        self.grammar.coded_block(coded, block, place).map(|()| None)
                    }
                    None => self.grammar.block(block),
                }?;
                self.state = blocks.pass();
                Ok(Step { consumed: block.len(), event })
            }
            (State::Padding { .. }, Some(padding)) => {
                check_padding(padding)
                    .map_err(|error| error.with_path(self.grammar.padded_path()))?;
                self.state = NEXT_FRAME;
                Ok(Step { consumed: padding.len(), event: None })
            }
        }
    }

    #[inline]
    fn prefix<'a>(&mut self, input: &'a [u8]) -> Result<Step<'a>> {
        // Verify the header first: one flipped bit in a length could ask for gigabytes.
        let header = Header::parse(input.first_chunk().expect("a header was wanted"))?;
        header.check(self.offset, &self.grammar.limits)?;
        let wants = header.prefix_len();
        if input.len() < wants {
            self.state = State::Prefix { wants };
            return Ok(Step { consumed: 0, event: None });
        }
        let prefix = Prefix::verify(header, input)?;
        prefix.check_chain(self.chain)?;
        self.chain = header.chain;
        let event = self.grammar.frame(&prefix)?;
        self.state = if matches!(event, Some(Event::End(_))) {
            State::Done
        } else if header.payload_len == 0 {
            NEXT_FRAME
        } else {
            self.table.clear();
            reserve(&mut self.table, prefix.table.len())?;
            self.table.extend_from_slice(prefix.table);
            State::Block(Blocks::of(&header))
        };
        Ok(Step { consumed: wants, event })
    }
}
