//! Writes much borrowed memory to a file: uncopied, in whole huge pages, and with its checksums
//! computed on another thread.
//!
//! A file has no reader whose work the checksums could overlap, so on one thread they would add a
//! fifth to its time. Nor can a second thread help to write, since a write locks the file.

use std::io::{self, IoSlice, Write};
use std::ops::Range;
use std::thread;

use tensorwire_codec::Ahead;

use super::Writer;
use super::outlet::{Outlet, write_all};
use crate::{Encoder, Output, OutputFile, Result, threads};

/// Less payload than this does not pay for a thread.
const WORTH_IT: usize = 4 << 20;
/// Writes end at multiples of this, so that the page cache can use its largest folios.
const STEP: u64 = 2 << 20;

impl<W: Write> Writer<W> {
    /// The length of the large ones among `payloads`, if [`in_bulk`](Self::in_bulk) suits them.
    #[inline]
    pub(super) fn bulk_len<'a>(
        &mut self,
        payloads: impl Iterator<Item = &'a [u8]>,
    ) -> Option<usize> {
        self.outlet.file()?;
        Some(self.encoder.would_borrow(payloads)).filter(|&len| len >= WORTH_IT)
    }

    /// Runs `write`, which is to put `payloads` in their order. What it put before an error is kept.
    #[inline(never)]
    pub(super) fn in_bulk<'a>(
        &mut self,
        payloads: impl Iterator<Item = &'a [u8]>,
        len: usize,
        write: impl FnOnce(&mut Bulk<'_, 'a, W>) -> Result<()>,
    ) -> Result<()> {
        let Self { encoder, outlet, .. } = self;
        let offset = outlet.attempt(|outlet| file(outlet).expect(len as u64))?;
        let ahead = encoder.lend(payloads);
        let joined = Joined { offset, ..Joined::default() };
        let mut bulk = Bulk { encoder, outlet, ahead: &ahead, joined };
        thread::scope(|scope| {
            if threads() > 1 {
                // If it cannot start, the encoder does its work.
                let _ = thread::Builder::new().spawn_scoped(scope, || ahead.work());
            }
            let written = write(&mut bulk);
            bulk.encoder.stop_lending(&ahead);
            bulk.outlet.attempt(|outlet| bulk.joined.write(file(outlet))).and(written)
        })
    }
}

pub(super) struct Bulk<'w, 'a, W> {
    pub(super) encoder: &'w mut Encoder,
    outlet: &'w mut Outlet<W>,
    ahead: &'w Ahead<'a>,
    joined: Joined<'a>,
}

impl<'a, W: Write> Bulk<'_, 'a, W> {
    /// As [`Writer::write_payload`].
    pub(super) fn put(&mut self, mut payload: &'a [u8]) -> Result<()> {
        loop {
            let output = self.encoder.put_lent(payload, self.ahead)?;
            if !output.is_empty() {
                self.outlet.attempt(|outlet| self.joined.add(&output, payload, file(outlet)))?;
            }
            payload = &payload[output.consumed()..];
            if payload.is_empty() {
                return Ok(());
            }
        }
    }
}

fn file<W: Write>(outlet: &mut Outlet<W>) -> &mut OutputFile {
    outlet.file().expect("only a file is written in bulk")
}

/// The encoder's outputs since the last write.
#[derive(Default)]
struct Joined<'a> {
    parts: Vec<Part<'a>>,
    /// Prefixes and small items, which the encoder would overwrite.
    copies: Vec<u8>,
    /// The offset of the next byte.
    offset: u64,
    /// For bytes that may be among the parts.
    patches: Vec<(u64, Vec<u8>)>,
}

enum Part<'a> {
    Lent(&'a [u8]),
    Copied(Range<usize>),
}

impl<'a> Joined<'a> {
    /// Takes what the encoder gave for `payload`, and writes at each step that it reaches.
    fn add(
        &mut self,
        output: &Output<'_>,
        payload: &'a [u8],
        file: &mut OutputFile,
    ) -> io::Result<()> {
        for slice in output.slices().iter() {
            let mut rest = &slice[..];
            while !rest.is_empty() {
                let room = (STEP - self.offset % STEP) as usize;
                let (bytes, after) = rest.split_at(rest.len().min(room));
                self.push(bytes, payload);
                if bytes.len() == room {
                    self.write(file)?;
                }
                rest = after;
            }
        }
        self.patches.extend(output.patch().map(|(offset, bytes)| (offset, bytes.into())));
        Ok(())
    }

    fn push(&mut self, bytes: &[u8], payload: &'a [u8]) {
        let start = bytes.as_ptr().addr().checked_sub(payload.as_ptr().addr());
        let lent = start.and_then(|start| payload.get(start..)?.get(..bytes.len()));
        self.parts.push(lent.map(Part::Lent).unwrap_or_else(|| {
            self.copies.extend_from_slice(bytes);
            Part::Copied(self.copies.len() - bytes.len()..self.copies.len())
        }));
        self.offset += bytes.len() as u64;
    }

    fn write(&mut self, file: &mut OutputFile) -> io::Result<()> {
        let slices = self.parts.drain(..).map(|part| match part {
            Part::Lent(bytes) => IoSlice::new(bytes),
            Part::Copied(range) => IoSlice::new(&self.copies[range]),
        });
        write_all(file, &mut Vec::from_iter(slices))?;
        self.copies.clear();
        self.patches.drain(..).try_for_each(|(offset, bytes)| file.patch(offset, &bytes))
    }
}
