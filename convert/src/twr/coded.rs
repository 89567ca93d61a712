//! A sink for a stream that is compressed, or a delta.

use std::io::Write;

use tensorwire_blocking_driver::{Writer, threads};
use tensorwire_codec::{Head, ItemPath, TensorSpec};

use crate::delta::Base;
use crate::{PIECE_BYTES, Result, Sink};

pub(crate) struct Coded<'a, W: Write> {
    writer: &'a mut Writer<W>,
    base: Option<Base>,
    /// Whether the last head's tensor has a base, and how many of its bytes are to come.
    is_delta: bool,
    missing: u64,
    /// Pieces are gathered up to this length, which gives each of the writer's threads a share.
    batch_bytes: usize,
    batch: Vec<u8>,
}

impl<'a, W: Write> Coded<'a, W> {
    pub(crate) fn new(writer: &'a mut Writer<W>, base: Option<Base>) -> Self {
        let batch_bytes = if threads() > 1 { threads().min(16) << 20 } else { PIECE_BYTES };
        Self { writer, base, is_delta: false, missing: 0, batch_bytes, batch: Vec::new() }
    }

    fn code(&mut self, bytes: &[u8]) -> Result<()> {
        match self.base.as_mut().filter(|_| self.is_delta) {
            Some(base) => self.writer.write_delta_payload(base.take(bytes.len())?, bytes)?,
            None => self.writer.write_payload(bytes)?,
        }
        Ok(())
    }
}

impl<W: Write> Sink for Coded<'_, W> {
    fn write_head(&mut self, head: &Head, path: &ItemPath) -> Result<()> {
        self.missing = head.as_spec().map_or(0, TensorSpec::byte_len);
        self.is_delta = match (&mut self.base, head.as_spec()) {
            (Some(base), Some(spec)) if spec.takes_delta() && self.missing > 0 => {
                base.start(path, spec)?.is_ok()
            }
            _ => false,
        };
        self.batch.clear();
        Ok(if self.is_delta {
            self.writer.write_delta_head(head)
        } else {
            Writer::write_head(self.writer, head)
        }?)
    }

    fn write_piece(&mut self, mut piece: &[u8]) -> Result<()> {
        while !piece.is_empty() {
            let now;
            (now, piece) = piece.split_at(piece.len().min(self.batch_bytes - self.batch.len()));
            self.missing = self.missing.saturating_sub(now.len() as u64);
            let is_due = self.missing == 0 || self.batch.len() + now.len() == self.batch_bytes;
            if is_due && self.batch.is_empty() {
                self.code(now)?;
                continue;
            }
            self.batch.extend_from_slice(now);
            if is_due {
                let batch = std::mem::take(&mut self.batch);
                self.code(&batch)?;
                self.batch = batch;
                self.batch.clear();
            }
        }
        Ok(())
    }

    fn close_group(&mut self) -> Result<()> {
        Ok(Writer::close_group(self.writer)?)
    }

    fn cancel(&mut self) -> Result<()> {
        Ok(Writer::cancel(self.writer)?)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(Writer::finish(self.writer).map(drop)?)
    }
}
