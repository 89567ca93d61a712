//! A tensorwire stream, read in order with every byte verified.

use std::fmt::{self, Debug};
use std::io::Read;

use tensorwire_blocking_driver::Reader;
use tensorwire_codec::{ErrorKind, Flat, Preamble, Summary};

use crate::{Result, Source};

pub(super) struct Stream {
    reader: Reader<Box<dyn Read>>,
    preamble: Preamble,
    len: Option<u64>,
    /// The top-level items begun so far, and the numbers of those that will be cancelled.
    begun: u64,
    withdrawn: Vec<u64>,
}

impl Stream {
    pub(super) fn new(mut reader: Reader<Box<dyn Read>>, len: Option<u64>) -> Result<Self> {
        Ok(Self {
            preamble: reader.preamble()?.clone(),
            reader,
            len,
            begun: 0,
            withdrawn: Vec::new(),
        })
    }

    pub(super) fn without(self, withdrawn: Vec<u64>) -> Self {
        Self { withdrawn, ..self }
    }
}

/// The numbers of the cancelled top-level items, counted from 1.
pub(super) fn withdrawn(mut reader: Reader<impl Read>) -> Result<Vec<u64>> {
    let (mut begun, mut withdrawn) = (0, Vec::new());
    loop {
        let top = reader.depth() == 0;
        match reader.read_head() {
            Ok(None) => return Ok(withdrawn),
            Ok(Some(_)) => begun += u64::from(top),
            Err(error) if error.kind() == ErrorKind::Cancelled => withdrawn.push(begun),
            Err(error) => return Err(error.into()),
        }
    }
}

impl Source for Stream {
    fn preamble(&self) -> &Preamble {
        &self.preamble
    }

    fn next_head(&mut self) -> Result<Option<Flat>> {
        loop {
            let top = self.reader.depth() == 0;
            let next = self.reader.read_head();
            self.begun += u64::from(top && next.is_ok());
            match next {
                Ok(Some(_)) if self.withdrawn.binary_search(&self.begun).is_ok() => {}
                Err(error)
                    if error.kind() == ErrorKind::Cancelled && !self.withdrawn.is_empty() => {}
                next => return Ok(next?),
            }
        }
    }

    fn next_piece(&mut self) -> Result<Option<&[u8]>> {
        Ok(self.reader.read_block()?)
    }

    fn total_bytes(&self) -> Option<u64> {
        self.len
    }

    fn is_checksummed(&self) -> bool {
        true
    }

    fn summary(&self) -> Option<Summary> {
        self.reader.summary()
    }
}

impl Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("offset", &self.reader.offset()).finish_non_exhaustive()
    }
}
