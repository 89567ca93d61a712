//! A tile or a whole item in a rank's memory, as the events that store it.

use tensorwire_codec::{DType, Event, Head, Item, Key, Result, TensorSpec};
use tensorwire_mesh::Region;

use super::supply::Supplied;
use crate::wire::Pen;

pub(super) type Outlet<'o> = dyn FnMut(Event<'_>) -> Result<()> + 'o;

#[derive(Debug)]
pub(super) enum Holding<'a> {
    Tile(DType, Supplied<'a>),
    /// Its attributes and tie stay in the manifest.
    Whole(&'a Item),
    PerRank(&'a Item),
}

impl Holding<'_> {
    /// Writes all of it, or the `part` of a tile.
    pub(super) fn write(
        &self,
        key: Key,
        part: Option<&Region>,
        scratch: &mut Vec<u8>,
        outlet: &mut Outlet<'_>,
    ) -> Result<()> {
        let (item, head) = match self {
            Self::Whole(item) => (item, Head::keyed(key, item.head().into_body())),
            Self::PerRank(item) => (item, item.head().with_key(key)),
            Self::Tile(dtype, tile) => {
                let part = part.unwrap_or(&tile.region);
                let spec = TensorSpec::new(dtype.clone(), part.shape())?;
                outlet(Event::Head(Head::keyed(key, spec).with_origin(part.offset())))?;
                return tile.read(part, scratch, |bytes| outlet(Event::Block(bytes)));
            }
        };
        let mut first = Some(head);
        item.walk().try_for_each(|part| {
            outlet(Event::Head(first.take().unwrap_or_else(|| part.head())))?;
            part.buffers().iter().try_for_each(|bytes| outlet(Event::Block(bytes)))
        })
    }

    /// The chain value of a stream of this alone, which depends on every block's checksum.
    pub(super) fn checksum(&self, scratch: &mut Vec<u8>) -> Result<u64> {
        let mut pen = Pen::discarding()?;
        self.write(0.into(), None, scratch, &mut |event| match event {
            Event::Head(head) => pen.head(&head),
            Event::Block(bytes) => pen.payload(bytes),
            _ => unreachable!("a holding's groups have counts"),
        })?;
        pen.finish().map(|(_, summary)| summary.chain())
    }
}
