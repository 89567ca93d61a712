//! Writes a manifest, an item at a time.

use std::collections::HashMap;
use std::sync::Arc;

use tensorwire_codec::{DType, Head, Preamble, Result, TensorSpec};

use super::stub::{self, Grid, Stub};
use crate::error::error;
use crate::files::{SaveId, Seal};
use crate::seating::Seating;
use crate::wire::{Pen, to_bytes};

const MAX_BYTES: u64 = 2 << 30;

pub(super) fn check_len(len: u64) -> Result<()> {
    if len > MAX_BYTES {
        return Err(error!(OverLimit, "a manifest of {len} bytes is over the limit of 2 GiB"));
    }
    Ok(())
}

#[derive(Debug)]
pub(crate) struct Scribe {
    pen: Pen,
    item_count: usize,
    /// The seatings that stubs have used, and the number of each by its address.
    seatings: Vec<Arc<Seating>>,
    numbers: HashMap<usize, u64>,
}

impl Scribe {
    pub(crate) fn new(id: SaveId, preamble: Preamble) -> Result<Self> {
        let mut pen = Pen::keeping(preamble)?;
        pen.head(&id.mark())?;
        Ok(Self { pen, item_count: 0, seatings: Vec::new(), numbers: HashMap::new() })
    }

    /// The number that the next item gets.
    pub(crate) fn next_number(&self) -> usize {
        self.item_count
    }

    /// Adds a value, the start of a group, or a stub with the head that it shows.
    pub(crate) fn item(&mut self, head: &Head, stub: Option<&Stub>) -> Result<()> {
        self.item_count += 1;
        check_len(self.pen.byte_len())?;
        let (layout, numbers) = match stub {
            None => return self.pen.head(head),
            Some(Stub::Whole(spot)) => (stub::WHOLE, vec![spot.rank as u64]),
            Some(Stub::Ranks(seating)) => (stub::RANKS, vec![self.number(seating)]),
            Some(Stub::Boxes(boxes)) => {
                let rows = boxes.pieces.iter().flat_map(|(spot, region)| {
                    [vec![spot.rank as u64], region.offset(), region.shape()]
                });
                (stub::BOXES, rows.flatten().collect())
            }
            Some(Stub::Grid(Grid { cuts, seating, first, slabs })) => {
                let cuts =
                    [slabs].into_iter().chain(&cuts.0).flat_map(|cut| [cut.axis, cut.chunks]);
                let rest = [*first].into_iter().chain(cuts).map(|number| number as u64);
                (stub::GRID, [self.number(seating)].into_iter().chain(rest).collect())
            }
        };
        self.pen.table(&head.with_body(stub::shown_spec(head)?), layout, &to_bytes(numbers))
    }

    pub(crate) fn close(&mut self) -> Result<()> {
        self.pen.close()
    }

    pub(crate) fn finish(self, seals: &[Seal]) -> Result<Vec<u8>> {
        let Self { mut pen, seatings, .. } = self;
        let rows = (0..).zip(&seatings).flat_map(|(number, seating)| {
            seating.seats().iter().flat_map(move |seat| [number, seat.cell, seat.rank])
        });
        let seats = Vec::from_iter(rows.flat_map(u32::to_le_bytes));
        let files = to_bytes(seals.iter().flat_map(|seal| [seal.byte_len, seal.chain]));
        for (key, dtype, shape, table) in [
            (stub::SEATS, DType::UInt32, [seats.len() as u64 / 12, 3], seats),
            (stub::FILES, DType::UInt64, [seals.len() as u64, 2], files),
        ] {
            pen.head(&Head::keyed(key, TensorSpec::new(dtype, shape)?))?;
            pen.payload(&table)?;
        }
        let (bytes, _) = pen.finish()?;
        check_len(bytes.len() as u64).map(|()| bytes)
    }

    fn number(&mut self, seating: &Arc<Seating>) -> u64 {
        *self.numbers.entry(Arc::as_ptr(seating).addr()).or_insert_with(|| {
            self.seatings.push(seating.clone());
            self.seatings.len() as u64 - 1
        })
    }
}
