//! The bare bytes, with no name, shape or checksum. The receiver knows the sizes beforehand.
//!
//! Which way of writing is fastest depends on the sink and the machine, so several compete.

use std::fs::File;
use std::hint::black_box;
use std::io::{IoSlice, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use anyhow::{Result, ensure};
use bytes::Bytes;
use tensorwire_blocking_driver::{Buffer, threads};

use super::{PIECE, Received, Send, System};
use crate::machine;
use crate::workload::Workload;

const HUGE_PAGE: usize = 2 << 20;

#[derive(Clone)]
pub(crate) struct Raw {
    workload: Arc<Workload>,
    style: Style,
    reserves_disk: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// Through a buffer, at both ends.
    Buffered,
    /// One write for each tensor.
    Whole,
    /// Vectored writes of this size, which cut large tensors and join small ones.
    Pieces(usize),
    /// The same, with each piece read first, so that the kernel copies it from a warm cache.
    WarmPieces(usize),
    /// For files: another thread does that reading.
    WarmedByHelper,
}

impl Raw {
    /// The usual variants, then the same with the file's blocks allocated beforehand, and with
    /// writes of whole huge pages from one thread or from as many as tensorwire may use.
    pub(crate) fn for_files(usual: Vec<Self>) -> Vec<Self> {
        let styles = usual.iter().map(|variant| variant.style);
        let more = [Style::Pieces(HUGE_PAGE), Style::WarmedByHelper];
        let reserving = |style| Self { style, reserves_disk: true, ..usual[0].clone() };
        usual.iter().cloned().chain(styles.chain(more).map(reserving)).collect()
    }

    /// A write locks its file, so all that a second thread can do is to read a little ahead of it.
    fn write_with_helper(&self, file: File) -> Result<()> {
        let (written, count) = (AtomicUsize::new(0), self.workload.count);
        let lead = (4 * HUGE_PAGE).div_ceil(self.workload.largest());
        let helper = || {
            for (index, bytes) in self.workload.payloads().enumerate() {
                while written.load(Relaxed) + lead < index {
                    thread::yield_now();
                }
                warm(bytes);
            }
        };
        thread::scope(|scope| {
            if threads() > 1 {
                scope.spawn(helper);
            }
            let plain = Self { style: Style::Pieces(HUGE_PAGE), ..self.clone() };
            let sent = plain.sender(file).and_then(|mut send| {
                for index in self.workload.order() {
                    send(Send::Tensor(index))?;
                    written.fetch_add(1, Relaxed);
                }
                send(Send::Finish)
            });
            written.store(count, Relaxed);
            sent
        })
    }

    fn write_pieces(&self, sink: &mut impl Write, pieces: &mut Vec<IoSlice<'_>>) -> Result<()> {
        if let Style::WarmPieces(_) = self.style {
            pieces.iter().for_each(|piece| warm(piece));
        }
        let mut rest = &mut pieces[..];
        while !rest.is_empty() {
            let written = sink.write_vectored(rest)?;
            ensure!(written > 0, "the sink takes no more");
            IoSlice::advance_slices(&mut rest, written);
        }
        pieces.clear();
        Ok(())
    }
}

fn warm(bytes: &[u8]) {
    black_box(bytes.iter().step_by(64).fold(0, |sum, byte| sum ^ byte));
}

impl System for Raw {
    const NAME: &'static str = crate::measure::RAW;
    /// It gets huge pages, which are the fastest fresh memory.
    type Tensor = Buffer;

    fn prepare(workload: &Arc<Workload>) -> Result<Vec<Self>> {
        use Style::{Buffered, Pieces, WarmPieces, Whole};
        const MIB: usize = 1 << 20;
        let styles: &[_] = match workload.largest() {
            ..1024 => &[Buffered],
            1024..=PIECE => &[Buffered, Whole, Pieces(PIECE), WarmPieces(PIECE), Pieces(MIB)],
            _ => &[Whole, Pieces(PIECE), WarmPieces(PIECE), Pieces(MIB), WarmPieces(MIB)],
        };
        let variant = |&style| Self { workload: workload.clone(), style, reserves_disk: false };
        Ok(styles.iter().map(variant).collect())
    }

    fn workload(&self) -> &Workload {
        &self.workload
    }

    fn bytes(tensor: &Buffer) -> &[u8] {
        tensor
    }

    fn buffer_bytes(&self) -> usize {
        if self.style == Style::Buffered { PIECE } else { 0 }
    }

    fn sender(&self, mut sink: impl Write) -> Result<impl FnMut(Send) -> Result<()>> {
        let (mut pieces, mut gathered) = (Vec::new(), 0);
        Ok(move |step| {
            let Send::Tensor(index) = step else {
                gathered = 0;
                self.write_pieces(&mut sink, &mut pieces)?;
                return Ok(sink.flush()?);
            };
            let mut rest = &self.workload.samples[index].bytes[..];
            let (Style::Pieces(size) | Style::WarmPieces(size)) = self.style else {
                return Ok(sink.write_all(rest)?);
            };
            while !rest.is_empty() {
                let (piece, after) = rest.split_at(rest.len().min(size - gathered));
                pieces.push(IoSlice::new(piece));
                (gathered, rest) = ((gathered + piece.len()) % size, after);
                if gathered == 0 {
                    self.write_pieces(&mut sink, &mut pieces)?;
                }
            }
            Ok(())
        })
    }

    fn receiver(
        &self,
        mut source: impl Read,
    ) -> Result<impl FnMut(Option<&mut [u8]>) -> Result<Received<Buffer>>> {
        let mut lens = self.workload.payloads().map(Bytes::len);
        Ok(move |offered: Option<&mut [u8]>| {
            let Some(len) = lens.next() else { return Ok(Received::End) };
            if let Some(buffer) = offered {
                source.read_exact(&mut buffer[..len])?;
                return Ok(Received::InPlace(0..len));
            }
            let mut tensor = Buffer::for_overwrite(len as u64)?;
            source.read_exact(&mut tensor)?;
            Ok(Received::Owned(tensor))
        })
    }

    fn view(&self, wire: &Bytes, mut show: impl FnMut(&[u8])) -> Result<()> {
        show(wire);
        Ok(())
    }

    fn write_file(&self, path: &Path) -> Result<()> {
        let file = File::create(path)?;
        if self.reserves_disk {
            machine::reserve_disk(&file, self.workload.payloads().map(Bytes::len).sum());
        }
        match self.style {
            Style::WarmedByHelper => self.write_with_helper(file),
            _ => self.send_all(self.buffered_sink(file)),
        }
    }

    fn read_file(&self, path: &Path) -> Result<Vec<Buffer>> {
        self.keep_all(self.buffered_source(File::open(path)?))
    }
}
