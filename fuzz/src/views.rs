//! The reader's three views and its shortcuts, each held to the bare decoder's result.

use std::io::{self, IoSliceMut, Read};

use fastrand::Rng;
use tensorwire_blocking_driver::{ErrorKind, Flat, Head, Limits, Reader, Result};

use crate::any_len;
use crate::reference::{self, Builder, Reading, fault, is_tree_too_large};

#[derive(Clone, Copy, Debug)]
enum View {
    Trees,
    Flat,
    Blocks,
    /// A head, and then its payload in buffers of any length.
    Pieces,
    /// A head, and then the rest of its item.
    Rest,
    /// Into a buffer, where the next item is known to be a tensor.
    Into,
}

const VIEWS: [View; 6] =
    [View::Trees, View::Flat, View::Blocks, View::Pieces, View::Rest, View::Into];

/// Reads `wire` in several ways, checks that they agree, and returns what they found.
pub(crate) fn agree(wire: &[u8], limits: Limits, rng: &mut Rng) -> Reading {
    let expected = reference::decode_whole(wire, limits);
    assert_eq!(reference::decode(wire, limits, || any_len(rng, wire.len())), expected);
    // A bare decoder refuses a coded stream, so those have a target of their own.
    if Reader::with_limits(wire, limits).preamble().is_ok_and(|found| found.coding().is_some()) {
        return expected;
    }
    // The shortcuts are taken only for frames that have arrived whole.
    check(Reader::with_limits(wire, limits), &[View::Trees, View::Into], rng, &expected);
    let sized = reference::decode_whole(wire, limits.with_input_len(wire.len() as u64));
    check(
        Reader::from_slice_with(wire, limits),
        &[View::Trees, View::Trees, View::Blocks],
        rng,
        &sized,
    );
    let one = [VIEWS[rng.usize(..VIEWS.len())]];
    for views in [&one[..], &VIEWS] {
        let source = Choppy { rest: wire, rng: rng.fork() };
        check(Reader::with_limits(source, limits), views, rng, &expected);
    }
    expected
}

/// Reads all of the input, each step in one of `views`.
fn check(reader: Reader<impl Read>, views: &[View], rng: &mut Rng, expected: &Reading) {
    let reader = reader.expecting_eof();
    let mut run = Run { reader, builder: Builder::default(), rng, expected };
    let end = loop {
        let view = views[run.rng.usize(..views.len())];
        match run.step(view) {
            Ok(true) => {}
            Ok(false) => break Ok(run.reader.summary().expect("the stream has ended")),
            Err(error) if error.kind() == ErrorKind::Cancelled => run.builder.cancel(),
            Err(error) if is_tree_too_large(&error) => {
                return assert!(expected.items.starts_with(&run.builder.items), "{views:?}");
            }
            Err(error) => break Err(fault(error)),
        }
    };
    assert_eq!(end, expected.end, "{views:?}");
    assert_eq!(run.builder.items, expected.items, "{views:?}");
    match end {
        Ok(_) => assert_eq!(run.reader.preamble().ok(), expected.preamble.as_ref()),
        Err(first) => assert_eq!(run.reader.read_item().map_err(fault), Err(first), "{views:?}"),
    }
}

struct Run<'a, R> {
    reader: Reader<R>,
    builder: Builder,
    rng: &'a mut Rng,
    expected: &'a Reading,
}

impl<R: Read> Run<'_, R> {
    /// Reads an item, a head or a close. Returns `false` at the stream's end.
    fn step(&mut self, view: View) -> Result<bool> {
        let at_top = self.reader.depth() == 0;
        let next = self.expected.items.get(self.builder.items.len());
        let tensor = next.and_then(|item| item.as_tensor()).filter(|_| !self.expected.has_cancel);
        let flat = match (view, tensor) {
            (View::Into, Some(tensor)) => {
                let mut buffer = vec![0xaa; tensor.spec().byte_len() as usize];
                let head = self.reader.read_into(tensor.spec(), &mut buffer)?;
                self.builder.push(head.expect("a tensor is next").into());
                if !buffer.is_empty() {
                    self.builder.fill(&buffer);
                }
                return Ok(true);
            }
            (View::Trees | View::Into, _) if at_top => self.reader.read_item()?.map(Flat::Item),
            (View::Trees | View::Into | View::Flat, _) => self.reader.read_flat()?,
            _ => match self.reader.read_head()? {
                Some(Flat::Head(head)) => return self.read_body(view, head).map(|()| true),
                other => other,
            },
        };
        Ok(flat.map(|flat| self.builder.push(flat)).is_some())
    }

    fn read_body(&mut self, view: View, head: Head) -> Result<()> {
        if let View::Rest = view {
            return self.reader.read_rest(head).map(|item| self.builder.push(item.into()));
        }
        let mut left = head.as_spec().map_or(0, |spec| spec.byte_len() as usize);
        self.builder.push(head.into());
        while left > 0 {
            let piece = if let View::Blocks = view {
                self.reader.read_block()?.expect("payload is left").to_vec()
            } else {
                let mut piece = vec![0xaa; any_len(self.rng, left)];
                self.reader.read_payload(&mut piece)?;
                piece
            };
            self.builder.fill(&piece);
            left -= piece.len();
        }
        Ok(())
    }
}

/// A source whose reads have any length, and are now and then interrupted.
pub(crate) struct Choppy<'a> {
    pub(crate) rest: &'a [u8],
    pub(crate) rng: Rng,
}

impl Read for Choppy<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_vectored(&mut [IoSliceMut::new(buffer)])
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        if self.rng.u8(..8) == 0 {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let mut arrived = &self.rest[..any_len(&mut self.rng, self.rest.len())];
        let len = arrived.read_vectored(buffers)?;
        self.rest = &self.rest[len..];
        Ok(len)
    }
}
