//! Moves every item of a walk into a sink, and keeps totals on the way.

use std::fmt;

use tensorwire_codec::{ErrorKind, Flat, Head, ItemPath, Outline, TensorSpec};

use crate::walk::Walk;
use crate::{Result, Sink, Source, show};

/// How much an input or output holds. A partition or overlay is one tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// How many tensors there are.
    pub tensors: u64,
    /// How many values there are.
    pub values: u64,
    /// The length of all payloads.
    pub bytes: u64,
}

impl Totals {
    pub(crate) fn plus(self, other: Self) -> Self {
        let (tensors, values) = (self.tensors + other.tensors, self.values + other.values);
        Self { tensors, values, bytes: self.bytes.saturating_add(other.bytes) }
    }
}

/// Passes the rest of `walk` to `sink`, which is left unfinished.
pub(crate) fn pump(walk: &mut Walk, sink: &mut dyn Sink) -> Result<Totals> {
    let mut tally = Tally::default();
    loop {
        match step(walk, sink, &mut tally) {
            Ok(true) => {}
            Ok(false) => return Ok(tally.totals),
            Err(error) if error.kind() == ErrorKind::Cancelled => {
                tally.totals = tally.settled;
                sink.cancel()?;
            }
            Err(error) => return Err(error),
        }
    }
}

fn step(walk: &mut Walk, sink: &mut dyn Sink, tally: &mut Tally) -> Result<bool> {
    match walk.next_head()? {
        None => return Ok(false),
        Some(Flat::Head(head)) => {
            tally.count(&head, walk.depth());
            let path = walk.path();
            let locate = |error: crate::Error| error.with_path(path.clone());
            sink.write_head(&head, &path).map_err(locate)?;
            while let Some(piece) = walk.next_piece()? {
                sink.write_piece(piece).map_err(locate)?;
            }
        }
        Some(_) => sink.close_group()?,
    }
    Ok(true)
}

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) totals: Totals,
    /// The totals before the current top-level item.
    settled: Totals,
    /// The depth of the last tensor, below which heads are its members.
    tensor_depth: Option<usize>,
}

impl Tally {
    pub(crate) fn count(&mut self, head: &Head, depth: usize) {
        if depth == 0 {
            self.settled = self.totals;
        }
        let totals = &mut self.totals;
        totals.bytes = totals.bytes.saturating_add(head.as_spec().map_or(0, TensorSpec::byte_len));
        if self.tensor_depth.is_none_or(|tensor_depth| depth <= tensor_depth) {
            self.tensor_depth = head.whole_spec().map(|_| depth);
            totals.tensors += u64::from(self.tensor_depth.is_some());
            totals.values += u64::from(matches!(head.body(), Outline::Value(_)));
        }
    }
}

/// A sink that keeps nothing.
pub(crate) struct Discard;

impl Sink for Discard {
    fn write_head(&mut self, _: &Head, _: &ItemPath) -> Result<()> {
        Ok(())
    }

    fn write_piece(&mut self, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn close_group(&mut self) -> Result<()> {
        Ok(())
    }

    fn cancel(&mut self) -> Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, ", show::counted(self.tensors, "tensor"))?;
        if self.values > 0 {
            write!(f, "{}, ", show::counted(self.values, "value"))?;
        }
        f.write_str(&show::size(self.bytes))
    }
}
