//! Turns items into bytes for a driver to write. It validates as a decoder would, so it cannot
//! produce an invalid stream, and it never copies a large payload that arrives in whole frames.

mod ahead;
mod check;
mod framer;
mod options;
mod outbox;
mod packer;
mod payload;
mod shared;
mod small;

use std::collections::HashMap;
use std::{iter, mem};

pub use ahead::Ahead;
use check::Check;
use framer::Framer;
pub use options::WriteOptions;
pub use outbox::Output;
use packer::Packer;

use crate::error::error;
use crate::model::coded::Coded;
use crate::model::item::{Label, Node, NodeKind};
use crate::validate::content::ContentCheck;
use crate::validate::nesting::{Nesting, Place};
use crate::wire::frame::{BLOCK_LOG2, Header, kind};
use crate::wire::framing::Framing;
use crate::wire::index::{BLOCK_RECORD_LEN, Ledger};
use crate::wire::print::Printer;
use crate::{
    Coding, Error, Head, Item, Key, Limits, MAX_DEPTH, Result, Summary, TensorSpec, check_headroom,
};

/// A smaller tensor would save too little to make up for its field and its record in the index.
const WORTH_COMPRESSING: u64 = 4096;

/// Turns items into bytes.
///
/// Begin an item, then offer its payload to [`put`](Self::put) until all is taken, writing each
/// [`Output`]. Small items gather in a batch until it is full or [`flush`](Self::flush) is called.
///
/// If an item is refused after part of its top-level item was taken, only
/// [`cancel`](Self::cancel) or [`abort`](Self::abort) can follow.
#[derive(Debug)]
pub struct Encoder {
    state: State,
    framer: Framer,
    /// The most that the stream's tensors may use.
    coding: Option<Coding>,
    /// Whether tensors without a base are compressed at present.
    is_compressing: bool,
    packer: Packer,
    nesting: Nesting,
    limits: Limits,
    /// The check of the current item's payload, and that item's key for the index.
    check: Option<Check>,
    key: Option<Key>,
    ledger: Option<Ledger>,
    /// The offset of the current top-level item, once a frame of it is out.
    top_offset: Option<u64>,
    /// The stream's tie number for each of the caller's.
    ties: HashMap<u64, u64>,
    settled: Settled,
}

/// How things stood before the current top-level item, for a file to go back to.
#[derive(Clone, Copy, Debug, Default)]
struct Settled {
    offset: u64,
    chain: u64,
    tie_count: u64,
}

#[derive(Debug)]
enum State {
    Open,
    /// The current top-level item cannot be completed, for this reason.
    Spoiled(Error),
    Ended,
}

impl Encoder {
    /// An encoder with stream framing, whose output is only ever appended.
    pub fn new(options: WriteOptions) -> Result<Self> {
        Self::start(options, false)
    }

    /// An encoder with file framing: one frame for each buffer, whose prefix may come afterwards
    /// as a [`patch`](Output::patch).
    pub fn seekable(options: WriteOptions) -> Result<Self> {
        Self::start(options, true)
    }

    fn start(options: WriteOptions, seekable: bool) -> Result<Self> {
        let coding = options.coding();
        let WriteOptions {
            mut preamble, block_bytes, max_frame_bytes, index, limits, threads, ..
        } = options;
        preamble.coding = coding;
        let block_log2 = block_bytes.trailing_zeros() as u8;
        if !block_bytes.is_power_of_two() || !BLOCK_LOG2.contains(&block_log2) {
            return Err(error!(
                Misuse,
                "a block is a power of two from 4 KiB to 16 MiB, not {block_bytes} bytes"
            ));
        }
        // Far below a frame's own bound, and large enough that no buffer is ever cut in practice.
        let default_frame = if seekable { 1 << 42 } else { 256 << 10 };
        let mut framer = Framer::new(
            block_log2,
            max_frame_bytes.unwrap_or(default_frame).min(1 << 42),
            seekable,
        );
        let (indexed, mut descriptor) = (index.unwrap_or(seekable), Vec::new());
        preamble.metadata.check_scalars()?;
        Printer(&mut descriptor).preamble(&preamble, indexed);
        limits.check_descriptor_bytes(descriptor.len())?;
        framer.bare(kind::PREAMBLE, Place::default(), &descriptor);
        Ok(Self {
            state: State::Open,
            framer,
            coding,
            is_compressing: coding.is_some(),
            packer: Packer::new(threads),
            nesting: Nesting::new(MAX_DEPTH),
            limits,
            check: None,
            key: None,
            ledger: indexed.then(Ledger::keeping),
            top_offset: None,
            ties: HashMap::new(),
            settled: Settled::default(),
        })
    }

    /// Turns compression off or on again, for the tensors that begin afterwards. It stays off in a
    /// stream whose options do not allow it.
    pub fn set_compressing(&mut self, compress: bool) {
        self.is_compressing = compress && self.coding.is_some();
    }

    /// Begins an item. A tensor's payload or a composite's members come next. For a long string,
    /// long bytes or a packed list, the slice that this returns is the payload; otherwise it is empty.
    #[inline]
    pub fn begin<'h>(&mut self, head: &'h Head) -> Result<&'h [u8]> {
        self.begin_node(&head.node(), false)
    }

    /// As [`begin`](Self::begin), for a tensor whose payload goes to [`put_delta`](Self::put_delta).
    /// The stream must be [a delta](WriteOptions::with_delta), and the tensor one that
    /// [takes a delta](TensorSpec::takes_delta).
    pub fn begin_delta(&mut self, head: &Head) -> Result<()> {
        if self.coding != Some(Coding::Delta) {
            return Err(error!(Misuse, "the options do not make this stream a delta"));
        }
        if !head.as_spec().is_some_and(TensorSpec::takes_delta) {
            return Err(error!(Misuse, "only a tensor of one whole buffer can be a delta"));
        }
        self.begin_node(&head.node(), true).map(drop)
    }

    /// As [`begin`](Self::begin), with the head of `item`; see [`Item::walk`]. Returns the slices to
    /// [`put`](Self::put) next, of which there is one at least.
    #[inline]
    pub fn begin_item<'h>(
        &mut self,
        item: &'h Item,
    ) -> Result<impl Iterator<Item = &'h [u8]> + use<'h>> {
        let (first, later) = match (item.node(), item.buffers()) {
            (Node { label, kind: NodeKind::Tensor(spec) }, [only])
                if label.extras.is_none() && self.small_tensor(label.key.as_ref(), spec, only) =>
            {
                (&[][..], &[][..])
            }
            (node, buffers) => (self.begin_node(&node, false)?, buffers),
        };
        Ok(iter::once(first).chain(later.iter().map(|buffer| &buffer[..])))
    }

    /// As [`begin`](Self::begin), for a tensor with a key and this whole `payload`. Returns what is
    /// left of that to [`put`](Self::put). A small one is taken at once, and then needs no `put`.
    #[inline]
    pub fn begin_tensor<'p>(
        &mut self,
        key: impl Into<Key>,
        spec: &TensorSpec,
        payload: &'p [u8],
    ) -> Result<&'p [u8]> {
        let key = key.into();
        if payload.len() as u64 == spec.byte_len() && self.small_tensor(Some(&key), spec, payload) {
            return Ok(&[]);
        }
        self.begin_keyed(&key, spec, payload.len()).map(|()| payload)
    }

    fn begin_keyed(&mut self, key: &Key, spec: &TensorSpec, len: usize) -> Result<()> {
        if len as u64 != spec.byte_len() {
            let error = error!(Mismatch, "{spec} takes {} bytes, not {len}", spec.byte_len());
            return Err(error.with_path(self.nesting.open_path().join(key)));
        }
        let label = Label { key: Some(key.clone()), extras: None };
        self.begin_node(&Node { label: &label, kind: NodeKind::Tensor(spec) }, false).map(drop)
    }

    /// Ends the innermost group, which began without a count.
    pub fn close_group(&mut self) -> Result<()> {
        self.check_between_items()?;
        let place = self.nesting.next_place();
        self.nesting.close()?;
        self.framer.bare(kind::CLOSE, place, &[]);
        Ok(())
    }

    /// Tells the reader that the writer is alive. Under file framing it may do nothing.
    pub fn ping(&mut self) -> Result<()> {
        self.check_not_ended()?;
        if !self.framer.in_frame() {
            self.framer.bare(kind::PING, Place::default(), &[]);
        }
        Ok(())
    }

    /// Withdraws the unfinished top-level item, if there is one; the stream goes on. Under file
    /// framing the item is erased, by the [`truncation`](Output::truncation) of a later output.
    pub fn cancel(&mut self) -> Result<()> {
        self.check_not_ended()?;
        if !self.in_item() {
            return Ok(());
        }
        let Settled { offset, chain, tie_count } = self.settled;
        if self.framer.rewind(offset, chain) {
            self.ties.retain(|_, number| *number < tie_count);
        } else if let Some(owner) = self.top_offset {
            self.framer.bare(kind::CANCEL, Place { owner, ..Place::default() }, &[]);
        }
        self.top_offset.and(self.ledger.as_mut()).map(Ledger::cancel);
        self.framer.abandon();
        self.nesting.cancel();
        self.state = State::Open;
        Ok(())
    }

    /// Ends the stream as a failure, and tells the reader why.
    pub fn abort(&mut self, reason: &str) -> Result<()> {
        self.check_not_ended()?;
        if !self.framer.in_frame() {
            let reason = &reason[..reason.floor_char_boundary(4096)];
            self.framer.bare(kind::ABORT, Place::default(), reason.as_bytes());
        }
        self.state = State::Ended;
        Ok(())
    }

    /// Appends the index, if there is to be one, and the end frame. [`flush`](Self::flush) gives them out.
    pub fn finish(&mut self) -> Result<Summary> {
        self.check_between_items()?;
        self.nesting.torn("the stream would end", false).map_or(Ok(()), Err)?;
        self.state = State::Ended;
        let owner = self.ledger.take().map_or(Ok(0), |ledger| self.framer.index(ledger))?;
        let item_count = self.nesting.next_place().position;
        let end = self.framer.bare(kind::END, Place { depth: 0, owner, position: item_count }, &[]);
        Ok(Summary { byte_len: end.end(), item_count, chain: end.chain })
    }

    /// Gives out the batch, however small. Part of a frame stays until the rest of it has come.
    pub fn flush(&mut self) -> Output<'_> {
        self.framer.outbox.drain()
    }

    #[inline]
    fn begin_node<'n>(&mut self, node: &Node<'n>, is_delta: bool) -> Result<&'n [u8]> {
        self.check_between_items()?;
        let (place, offset) = (self.nesting.next_place(), self.framer.outbox.offset());
        let tie_count = self.ties.len() as u64;
        let tie = node.label.extras().tie;
        let number = tie.map(|tie| self.ties.get(&tie).copied().unwrap_or(tie_count));
        let coded = self.coded(node, is_delta);
        let long_value = self.admit(node, number, coded, offset).inspect_err(|error| {
            if place.depth > 0 {
                self.state = State::Spoiled(error.clone());
            }
        })?;
        self.ties.extend(tie.zip(number));
        if place.depth == 0 {
            self.top_offset = None;
            self.settled = Settled { offset, chain: *self.framer.outbox.chain(), tie_count };
        }
        match node.kind {
            NodeKind::Tensor(spec) => {
                self.check = ContentCheck::for_spec(spec).map(Check::Tensor);
                self.packer.begin(coded.map(|coded| (coded, spec.dtype().clone())));
                self.framer.begin(kind::ITEM, place, Framing::new(spec.buffer_lens()).coded(coded));
            }
            _ => {
                self.check = Check::for_long_value(long_value);
                self.packer.begin(None);
                self.framer.begin(kind::ITEM, place, Framing::new(&[long_value.len() as u64]));
            }
        }
        if !self.framer.is_busy() {
            let descriptor = mem::take(&mut self.framer.descriptor);
            let header = self.framer.bare(kind::ITEM, place, &descriptor);
            record(
                &mut self.ledger,
                &mut self.top_offset,
                &header,
                node.label.key.as_ref(),
                &descriptor,
                true,
                None,
            );
            self.framer.descriptor = descriptor;
        } else if self.ledger.is_some() {
            self.key.clone_from(&node.label.key);
        }
        Ok(long_value)
    }

    /// How the item is to be stored, unless that is as it is.
    #[inline]
    fn coded(&self, node: &Node<'_>, is_delta: bool) -> Option<Coded> {
        let NodeKind::Tensor(spec) = node.kind else { return None };
        let coding = if is_delta { Coding::Delta } else { Coding::Compress };
        let block_log2 = self.framer.block_log2.min(*Coded::BLOCK_LOG2.end());
        (is_delta || self.compresses(spec)).then_some(Coded { coding, block_log2 })
    }

    #[inline]
    fn compresses(&self, spec: &TensorSpec) -> bool {
        self.is_compressing && spec.byte_len() >= WORTH_COMPRESSING
    }

    /// Prints the item's descriptor and holds it to the rules. Returns the payload of a long value.
    fn admit<'n>(
        &mut self,
        node: &Node<'n>,
        tie: Option<u64>,
        coded: Option<Coded>,
        offset: u64,
    ) -> Result<&'n [u8]> {
        node.label.extras().attributes.check_scalars()?;
        // A descriptor is printed, then batched, and both vectors grow by doubling.
        check_headroom(4 * node.label.text_len() as u64)?;
        self.framer.descriptor.clear();
        let long_value = Printer(&mut self.framer.descriptor).item(node, tie, coded);
        let len = self.framer.descriptor.len();
        self.limits.check_descriptor_bytes(len)?;
        if let Some(ledger) = &mut self.ledger {
            let blocks = match (coded, node.kind) {
                (Some(coded), NodeKind::Tensor(spec)) => coded.block_count(spec.buffer_lens()),
                _ => 0,
            };
            ledger.make_room(len + blocks as usize * BLOCK_RECORD_LEN)?;
        }
        self.nesting.admit(node, offset).map(|()| long_value)
    }

    fn in_item(&self) -> bool {
        self.framer.is_busy() || self.nesting.depth() > 0
    }

    #[inline]
    fn check_between_items(&self) -> Result<()> {
        self.check_open()?;
        if self.framer.is_busy() {
            return Err(
                error!(Misuse, "the payload is not complete yet").with_path(self.nesting.path())
            );
        }
        Ok(())
    }

    #[inline]
    fn check_open(&self) -> Result<()> {
        match &self.state {
            State::Spoiled(error) => Err(error.clone()),
            _ => self.check_not_ended(),
        }
    }

    #[inline]
    fn check_not_ended(&self) -> Result<()> {
        match self.state {
            State::Ended => Err(error!(Misuse, "the stream has been finished or aborted")),
            _ => Ok(()),
        }
    }
}

/// Notes a frame of an item as it is sealed.
#[inline]
fn record(
    ledger: &mut Option<Ledger>,
    top_offset: &mut Option<u64>,
    header: &Header,
    key: Option<&Key>,
    descriptor: &[u8],
    last: bool,
    coded_crc: Option<u32>,
) {
    top_offset.get_or_insert(header.offset);
    let Some(ledger) = ledger else { return };
    if header.kind == kind::ITEM {
        ledger.begin(header, key, descriptor);
    }
    if let Some(crc) = coded_crc {
        ledger.block(header, crc);
    }
    if last {
        ledger.end(header.chain);
    }
}
