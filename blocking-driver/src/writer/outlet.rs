//! The sink, and whether it has failed.

use std::io::{self, IoSlice, Write};

use crate::{Error, Output, OutputFile, Result, downcast};

#[derive(Debug)]
pub(super) struct Outlet<W> {
    pub(super) sink: W,
    failure: Option<Error>,
    /// It is asked at the first large write.
    is_pipe: Option<bool>,
}

impl<W: Write> Outlet<W> {
    pub(super) fn new(sink: W) -> Self {
        Self { sink, failure: None, is_pipe: None }
    }

    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// Part of a frame may have left before a failure, so nothing can follow one.
    pub(super) fn attempt<T>(
        &mut self,
        action: impl FnOnce(&mut Self) -> io::Result<T>,
    ) -> Result<T> {
        self.check()?;
        action(self).map_err(|error| self.failure.insert(error.into()).clone())
    }

    #[inline]
    pub(super) fn file(&mut self) -> Option<&mut OutputFile> {
        downcast::as_mut(&mut self.sink)
    }

    /// How many of `slices` one write should offer.
    fn appetite(&mut self, slices: &[IoSlice<'_>]) -> usize {
        #[cfg(unix)]
        if self.is_pipe.is_none() && slices.iter().any(|slice| slice.len() >= crate::BUSY_BYTES) {
            self.is_pipe = Some(crate::pipe::widen_if_pipe(&self.sink));
        }
        // A pipe's reader is locked out for the whole of a write, so it gets one frame at a time.
        if self.is_pipe == Some(true) { 2 } else { slices.len().max(1) }
    }

    pub(super) fn send(&mut self, output: &Output<'_>) -> Result<()> {
        self.attempt(|outlet| {
            output
                .truncation()
                .zip(outlet.file())
                .map_or(Ok(()), |(len, file)| file.truncate(len))?;
            let mut slices = output.slices();
            let count = outlet.appetite(&slices);
            slices.chunks_mut(count).try_for_each(|slices| write_all(&mut outlet.sink, slices))?;
            output
                .patch()
                .zip(outlet.file())
                .map_or(Ok(()), |((offset, bytes), file)| file.patch(offset, bytes))
        })
    }
}

pub(super) fn write_all(sink: &mut impl Write, mut slices: &mut [IoSlice<'_>]) -> io::Result<()> {
    while !slices.is_empty() {
        // A plain write is the cheaper call on a socket.
        let written = match slices {
            [only] => sink.write(only),
            _ => sink.write_vectored(slices),
        };
        match written {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(len) => IoSlice::advance_slices(&mut slices, len),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
