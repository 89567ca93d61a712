//! Reads a manifest, and refuses one that describes what its files cannot hold.

use std::collections::HashSet;
use std::sync::Arc;

use tensorwire_codec::{
    DType, Error, ErrorKind, Head, Key, Layout, Limits, Outline, Preamble, Result, Rule,
    TensorSpec, check_headroom,
};
use tensorwire_mesh::Region;

use super::scribe::check_len;
use super::stub::{self, Boxes, Grid, Items, Spot, Stub};
use crate::error::error;
use crate::files::{SaveId, Seal, read_mark};
use crate::layout::{can_cut, element_bytes};
use crate::seating::{Cut, Cuts, Seat, Seating};
use crate::tree::step;
use crate::wire::{self, Line, out_of_memory, to_numbers};

/// No compressed stream holds more than this many times its length.
const MAX_EXPANSION: u64 = 2048;

#[derive(Debug)]
pub(super) struct Contents {
    pub(super) preamble: Preamble,
    pub(super) id: SaveId,
    pub(super) seals: Vec<Seal>,
    pub(super) items: Items,
}

/// What stubs may refer to, and what of that they have used.
struct Ledger {
    has_positions: bool,
    seatings: Vec<Arc<Seating>>,
    taken: HashSet<Spot>,
    /// The bytes that are left in each file, and in all of them.
    room: Vec<u64>,
    total_room: u64,
}

pub(super) fn parse(bytes: &[u8], limits: Limits) -> Result<Contents> {
    // In stored bytes, a broken rule is damage and no fault of the caller's.
    read(bytes, limits).map_err(|error| match error.kind() {
        ErrorKind::Invalid => error.with_kind(ErrorKind::Damaged),
        _ => error,
    })
}

fn read(bytes: &[u8], limits: Limits) -> Result<Contents> {
    check_len(bytes.len() as u64)?;
    let (preamble, mut lines) = wire::read(bytes, limits, |mark| read_mark(Some(mark)).map(drop))?;
    let (id, version) = read_mark(lines.first().map(|line| &line.head))?;
    let seals = seals(lines.pop())?;
    let expansion = if version == 1 { 1 } else { MAX_EXPANSION };
    let room = Vec::from_iter(seals.iter().map(|seal| seal.byte_len.saturating_mul(expansion)));
    let mut ledger = Ledger {
        has_positions: version == 1,
        seatings: if version == 1 { Vec::new() } else { seatings(lines.pop(), seals.len())? },
        taken: HashSet::new(),
        total_room: room.iter().fold(0, |sum, &bytes| sum.saturating_add(bytes)),
        room,
    };
    let (mut items, mut open) = (Items::default(), Vec::new());
    for Line { head, payload, depth } in lines.into_iter().skip(1) {
        open.truncate(depth);
        let parent = open.last().copied();
        let step = step(head.key(), items.members(parent).len());
        let admitted = ledger.admit(head, &payload);
        let (head, stub) = admitted.map_err(|e| e.with_path(items.path_below(parent, &step)))?;
        open.push(items.push(parent, step, head, stub)?);
    }
    for node in &mut items.nodes {
        if let Outline::Composite(rule, None) = node.head.body() {
            let count = Some(node.members.len() as u64);
            node.head = node.head.with_body(Outline::Composite(rule.clone(), count));
        }
    }
    Ok(Contents { preamble, id, seals, items })
}

/// The payload of a top-level matrix with this key, type and number of columns.
fn table(line: Option<Line>, key: &str, dtype: DType, columns: u64) -> Option<Vec<u8>> {
    let Line { head, payload, depth } = line?;
    let spec = head.as_spec().filter(|spec| spec.is_plain() && *spec.dtype() == dtype)?;
    let is_named = depth == 0 && head.key().and_then(Key::as_str) == Some(key);
    (is_named && matches!(spec.shape(), &[_, found] if found == columns)).then_some(payload)
}

fn seals(line: Option<Line>) -> Result<Vec<Seal>> {
    let table = table(line, stub::FILES, DType::UInt64, 2).filter(|table| !table.is_empty());
    let table = table.ok_or_else(|| error!(Damaged, "the last item is no table of files"))?;
    check_headroom(3 * table.len() as u64)?;
    Ok(to_numbers(&table).chunks(2).map(|row| Seal { byte_len: row[0], chain: row[1] }).collect())
}

fn seatings(line: Option<Line>, rank_count: usize) -> Result<Vec<Arc<Seating>>> {
    let table = table(line, stub::SEATS, DType::UInt32, 3);
    let table = table.ok_or_else(|| error!(Damaged, "there is no table of seats"))?;
    let (rows, mut seatings) = (table.as_chunks::<4>().0.as_chunks::<3>().0, Vec::new());
    for rows in rows.chunk_by(|a, b| a[0] == b[0]) {
        if u32::from_le_bytes(rows[0][0]) as usize != seatings.len() {
            return Err(error!(Damaged, "the seatings are out of order"));
        }
        check_headroom(128 + 8 * rows.len() as u64)
            .and_then(|()| wire::reserve(&mut seatings, 1))?;
        let seats = rows.iter().map(|row| row.map(u32::from_le_bytes));
        let seats = seats.map(|[_, cell, rank]| Seat { cell, rank }).collect();
        seatings.push(Seating::new(seats, rank_count)?.into());
    }
    Ok(seatings)
}

fn malformed() -> Error {
    error!(Damaged, "a malformed stub")
}

fn index(number: u64) -> usize {
    number.try_into().unwrap_or(usize::MAX)
}

impl Ledger {
    /// The head that an item shows, and its stub if it is one.
    fn admit(&mut self, head: Head, payload: &[u8]) -> Result<(Head, Option<Stub>)> {
        let stored = match head.body() {
            Outline::Tensor(stored) => stored,
            Outline::Value(_) => return Ok((head, None)),
            Outline::Composite(rule, _) if rule.spec().is_none() => return Ok((head, None)),
            _ => return Err(error!(Damaged, "the item is no group, value or stub")),
        };
        let Layout::Extension { name, parameters, .. } = stored.layout() else {
            return Err(malformed());
        };
        if !parameters.is_empty()
            || stored.buffer_lens().len() != 1
            || !payload.len().is_multiple_of(8)
        {
            return Err(malformed());
        }
        check_headroom(payload.len() as u64 + 1024)?;
        let spec = TensorSpec::new(stored.dtype().clone(), stored.shape())?;
        let stub = match (name.as_str(), &to_numbers(payload)[..]) {
            (stub::WHOLE, spot) if spot.len() == self.spot_len() => {
                Stub::Whole(self.spot(spot, 0)?)
            }
            (stub::BOXES, rows) if can_cut(&spec) => Stub::Boxes(self.boxes(&spec, rows)?),
            (stub::GRID, numbers) if can_cut(&spec) => Stub::Grid(self.grid(&spec, numbers)?),
            (stub::RANKS, &[seating]) if stub::is_per_rank(&head) => {
                let seating = self.seating(seating, &Cuts::default(), 0)?;
                let map = Outline::Composite(Rule::Map, Some(seating.seats().len() as u64));
                return Ok((head.with_body(map), Some(Stub::Ranks(seating))));
            }
            _ => return Err(malformed()),
        };
        if !matches!(stub, Stub::Whole(_)) {
            let overfull = || error!(Damaged, "more is listed than the files can hold");
            self.total_room = self.total_room.checked_sub(spec.byte_len()).ok_or_else(overfull)?;
        }
        Ok((head.with_body(spec), Some(stub)))
    }

    fn boxes(&mut self, spec: &TensorSpec, rows: &[u64]) -> Result<Boxes> {
        let (axes, spot_len) = (spec.shape().len(), self.spot_len());
        let rows = rows.chunks_exact(spot_len + 2 * axes);
        if !rows.remainder().is_empty() {
            return Err(malformed());
        }
        check_headroom(stub::box_memory(rows.len(), axes))?;
        let region = |row: &[u64]| {
            let (offset, shape) = row[spot_len..].split_at(axes);
            Region::new(offset, shape).ok().filter(|region| !region.is_empty())
        };
        let regions = rows.clone().map(region).collect::<Option<Vec<_>>>().ok_or_else(malformed)?;
        stub::check_cover(spec, regions.iter())?;
        let piece = |(row, region): (_, Region)| {
            Ok((self.spot(row, region.len() * element_bytes(spec) as u64)?, region))
        };
        rows.zip(regions).map(piece).collect::<Result<_>>().map(Boxes::new)
    }

    fn grid(&self, spec: &TensorSpec, numbers: &[u64]) -> Result<Grid> {
        let ([[seating, first], slabs, cuts @ ..], []) = numbers.as_chunks() else {
            return Err(malformed());
        };
        let cut = |&[axis, chunks]: &[u64; 2]| Cut { axis: index(axis), chunks: index(chunks) };
        // Each cut at least doubles the cells, so more than these would fit no seating.
        let cuts = Cuts(cuts.iter().take(usize::BITS as usize).map(cut).collect());
        let (axes, first, slabs) = (spec.shape().len(), index(*first), cut(slabs));
        let seating = self.seating(*seating, &cuts, axes)?;
        let holders = seating.least_holders();
        let slabs_fit = slabs.chunks == 1 || (slabs.axis < axes && slabs.chunks <= holders);
        if slabs.chunks == 0 || !slabs_fit || first >= seating.seats().len() {
            return Err(malformed());
        }
        Ok(Grid { cuts, seating, first, slabs })
    }

    fn seating(&self, number: u64, cuts: &Cuts, axes: usize) -> Result<Arc<Seating>> {
        let seating = self.seatings.get(index(number)).filter(|seating| seating.fills(cuts, axes));
        seating.cloned().ok_or_else(|| error!(Damaged, "seating {number} does not fit the stub"))
    }

    fn spot_len(&self) -> usize {
        1 + usize::from(self.has_positions)
    }

    /// The spot at the start of `row`, which is to hold that many `bytes`.
    fn spot(&mut self, row: &[u64], bytes: u64) -> Result<Spot> {
        let rank = index(row[0]);
        let room = self.room.get_mut(rank);
        let room = room.ok_or_else(|| error!(Damaged, "there is no file of rank {rank}"))?;
        let overfull = || error!(Damaged, "more is listed than the file of rank {rank} can hold");
        *room = room.checked_sub(bytes).ok_or_else(overfull)?;
        let spot = Spot { rank, position: self.has_positions.then(|| index(row[1])) };
        if let Some(position) = spot.position {
            self.taken.try_reserve(1).map_err(out_of_memory)?;
            if position == 0 || !self.taken.insert(spot) {
                return Err(error!(Damaged, "item {position} of rank {rank}'s file is used twice"));
            }
        }
        Ok(spot)
    }
}
