//! Keeps what is meant for many files in one, so that they can be written one after another.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use tensorwire_blocking_driver::{self as driver, Event, Flat, Limits, Reader, Result};

use crate::store::{Stream, Upload};

/// A file of short streams, each with the next items of one rank.
#[derive(Debug)]
pub(crate) struct Spool {
    file: Arc<File>,
    len: u64,
    current: Option<(usize, Stream<Arc<File>>)>,
    ranks: BTreeMap<usize, Backlog>,
}

#[derive(Debug, Default)]
struct Backlog {
    streams: Vec<Range<u64>>,
    /// The tie of each head that has one, which its stream has renumbered.
    ties: VecDeque<u64>,
}

impl Spool {
    pub(crate) fn new(file: File) -> Self {
        Self { file: file.into(), len: 0, current: None, ranks: BTreeMap::new() }
    }

    /// Takes the next event for `rank`. The rank may change only between top-level items.
    pub(crate) fn write(&mut self, rank: usize, event: Event<'_>) -> Result<()> {
        if self.current.as_ref().is_some_and(|(current, _)| *current != rank) {
            self.end_stream()?;
        }
        if let Event::Head(head) = &event {
            self.ranks.entry(rank).or_default().ties.extend(head.tie());
        }
        let begin = || {
            (
                rank,
                Stream {
                    writer: driver::Writer::new(self.file.clone()),
                    copies: false,
                    commit: |_| Ok(()),
                },
            )
        };
        self.current.get_or_insert_with(begin).1.write(event)
    }

    /// Gives `outlet` all that was written for `rank`. Nothing may be written after this.
    pub(crate) fn replay(
        &mut self,
        rank: usize,
        mut outlet: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<()> {
        self.end_stream()?;
        let Backlog { streams, mut ties } = self.ranks.remove(&rank).unwrap_or_default();
        for Range { start, end } in streams {
            (&*self.file).seek(SeekFrom::Start(start))?;
            let limits = Limits::default().with_input_len(end - start);
            let mut reader = Reader::with_limits((&*self.file).take(end - start), limits);
            while let Some(flat) = reader.read_head()? {
                let Flat::Head(head) = flat else {
                    outlet(Event::Close)?;
                    continue;
                };
                let tie = head.tie().and_then(|_| ties.pop_front());
                outlet(Event::Head(tie.into_iter().fold(head, driver::Head::with_tie)))?;
                while let Some(block) = reader.read_block()? {
                    outlet(Event::Block(block))?;
                }
            }
        }
        Ok(())
    }

    fn end_stream(&mut self) -> Result<()> {
        if let Some((rank, mut stream)) = self.current.take() {
            let start = self.len;
            self.len += stream.finish()?.byte_len();
            self.ranks.entry(rank).or_default().streams.push(start..self.len);
        }
        Ok(())
    }
}
