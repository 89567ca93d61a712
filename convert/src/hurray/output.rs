//! The bytes of a stream or file, written forward.
//!
//! Hurray needs a group's count before its members. While a group of unknown length is open, the
//! bytes wait in a temporary file, where its head can be written again.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};

use crate::Result;

pub(super) struct Output<'a> {
    sink: &'a mut dyn Write,
    position: u64,
    /// The bytes that are held back, and the offset of the first.
    held: Option<(BufWriter<File>, u64)>,
}

impl<'a> Output<'a> {
    pub(super) fn new(sink: &'a mut dyn Write) -> Self {
        Self { sink, position: 0, held: None }
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.position += bytes.len() as u64;
        Ok(self.target().write_all(bytes)?)
    }

    /// Writes zeros up to `offset`.
    pub(super) fn pad_to(&mut self, offset: u64) -> Result<()> {
        let mut zeros = io::repeat(0).take(offset - self.position);
        self.position += io::copy(&mut zeros, self.target())?;
        Ok(())
    }

    /// Holds back what is written from here on, unless that has begun.
    pub(super) fn hold(&mut self) -> Result<()> {
        if self.held.is_none() {
            self.held = Some((BufWriter::new(tempfile::tempfile()?), self.position));
        }
        Ok(())
    }

    /// Replaces the held bytes at `offset`. If they are the first, all are let go.
    pub(super) fn rewrite(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let (file, start) = self.held.as_mut().expect("the head was held when it was written");
        file.seek(SeekFrom::Start(offset - *start))?;
        file.write_all(bytes)?;
        if offset == *start {
            file.rewind()?;
            io::copy(file.get_mut(), self.sink)?;
            self.held = None;
        } else {
            file.seek(SeekFrom::End(0))?;
        }
        Ok(())
    }

    /// Writes past whatever is held, as the last bytes of an output that has failed.
    pub(super) fn write_last(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.sink.write_all(bytes)?)
    }

    pub(super) fn is_holding(&self) -> bool {
        self.held.is_some()
    }

    fn target(&mut self) -> &mut dyn Write {
        match &mut self.held {
            Some((file, _)) => file,
            None => self.sink,
        }
    }
}
