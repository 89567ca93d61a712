//! The plainest way to read and write a stream, which every other way must agree with.

use std::mem;

use tensorwire_blocking_driver::{
    Assembler, Buffer, Decoder, Error, ErrorKind, Event, Flat, Head, Item, Limits, Preamble,
    Result, Summary, Tensor, WriteOptions, Writer,
};

/// All that a reader has made of its input.
#[derive(Debug, PartialEq)]
pub(crate) struct Reading {
    pub(crate) preamble: Option<Preamble>,
    /// The top-level items that were complete.
    pub(crate) items: Vec<Item>,
    pub(crate) has_cancel: bool,
    pub(crate) end: End,
}

/// The stream's summary, or the kind and offset of its fault.
pub(crate) type End = Result<Summary, (ErrorKind, Option<u64>)>;

pub(crate) fn fault(error: Error) -> (ErrorKind, Option<u64>) {
    (error.kind(), error.offset())
}

/// Whether this is the one refusal that only those meet who build a tree in memory.
pub(crate) fn is_tree_too_large(error: &Error) -> bool {
    error.kind() == ErrorKind::OverLimit && error.message().starts_with("the assembled item")
}

/// Runs the bare decoder over `wire`, which arrives in pieces of the lengths that `next_len` gives.
pub(crate) fn decode(wire: &[u8], limits: Limits, mut next_len: impl FnMut() -> usize) -> Reading {
    let (mut decoder, mut builder) = (Decoder::new(limits), Builder::default());
    let (mut preamble, mut has_cancel) = (None, false);
    let (mut start, mut arrived) = (0, 0);
    let end = loop {
        let step = match decoder.decode(&wire[start..arrived]) {
            Ok(step) => step,
            Err(error) => {
                let again = decoder.decode(&wire[start..]).expect_err("an error is sticky");
                assert_eq!(again.to_string(), error.to_string());
                break Err(fault(error));
            }
        };
        if step.consumed() == 0 {
            assert!(decoder.wants() > arrived - start, "the decoder stalls");
            if arrived == wire.len() {
                break Err(fault(decoder.finish(arrived - start).expect_err("no end was seen")));
            }
            arrived = wire.len().min(arrived + next_len());
        }
        start += step.consumed();
        match step.into_event() {
            Some(Event::Preamble(found)) => preamble = Some(found),
            Some(Event::Head(head)) => builder.push(head.into()),
            Some(Event::Block(block)) => builder.fill(block),
            Some(Event::Close) => builder.push(Flat::Close),
            Some(Event::Cancel) => {
                has_cancel = true;
                builder.cancel();
            }
            Some(Event::End(summary)) if start == wire.len() => break Ok(summary),
            Some(Event::End(_)) => break Err((ErrorKind::TrailingBytes, Some(start as u64))),
            _ => {}
        }
    };
    Reading { preamble, items: builder.items, has_cancel, end }
}

/// As [`decode`], all at once.
pub(crate) fn decode_whole(wire: &[u8], limits: Limits) -> Reading {
    decode(wire, limits, || wire.len())
}

/// Builds items from heads and payload with the public constructors, which check them afresh.
#[derive(Default)]
pub(crate) struct Builder {
    assembler: Assembler,
    /// The tensor whose payload is under way.
    head: Option<Head>,
    payload: Vec<u8>,
    pub(crate) items: Vec<Item>,
}

impl Builder {
    pub(crate) fn push(&mut self, flat: Flat) {
        assert_eq!(self.head, None, "a payload was cut short");
        match flat {
            Flat::Head(head) if head.as_spec().is_some() => {
                self.head = Some(head);
                self.fill(&[]);
            }
            flat => self.items.extend(self.assembler.push(flat).expect("it has been validated")),
        }
    }

    pub(crate) fn fill(&mut self, bytes: &[u8]) {
        self.payload.extend_from_slice(bytes);
        let head = self.head.as_ref().expect("payload follows a tensor's head");
        let spec = head.as_spec().expect("only a tensor's head is kept");
        if self.payload.len() as u64 != spec.byte_len() {
            return;
        }
        let payload = mem::take(&mut self.payload);
        let mut rest = &payload[..];
        let buffer = |&len| Buffer::copy_from(rest.split_off(..len as usize).unwrap()).unwrap();
        let tensor = Tensor::new(spec.clone(), spec.buffer_lens().iter().map(buffer));
        let item = head.with_body(tensor.expect("its contents have been validated"));
        self.head = None;
        self.push(Flat::Item(item));
    }

    pub(crate) fn cancel(&mut self) {
        *self = Self { items: mem::take(&mut self.items), ..Self::default() };
    }
}

/// A tensor's buffers, end to end.
pub(crate) fn payload(item: &Item) -> Vec<u8> {
    item.buffers().iter().map(|buffer| &buffer[..]).collect::<Vec<_>>().concat()
}

pub(crate) fn encode(items: &[Item], options: WriteOptions) -> Vec<u8> {
    let mut writer = Writer::with_options(Vec::new(), options).unwrap();
    items.iter().for_each(|item| writer.write_item(item).expect("the item is valid"));
    writer.finish().unwrap();
    writer.into_inner()
}

/// What a reader has accepted, a writer must too.
pub(crate) fn check_rewrite(items: &[Item]) {
    let again = decode_whole(&encode(items, WriteOptions::default()), Limits::default());
    assert_eq!(again.end.map(|summary| summary.item_count()), Ok(items.len() as u64));
    assert_same_but_for_ties(&again.items, items);
}

/// A writer numbers ties afresh, so items are compared only if that changes nothing.
pub(crate) fn assert_same_but_for_ties(written: &[Item], given: &[Item]) {
    if given.iter().flat_map(Item::walk).all(|part| part.tie().unwrap_or(0) == 0) {
        assert_eq!(written, given);
    }
}
