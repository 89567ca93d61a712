//! An update of tiles that this process cannot address, such as a GPU's, through a little host memory.
//!
//! Each pair of ranks moves the same quota of bytes a round. Both cut their flow at the same
//! elements, so they need agree only on the quota and the number of rounds.

use std::collections::BTreeMap;
use std::ops::Range;

use tensorwire_blocking_driver::DType;
use tensorwire_blocking_driver::strided::Piece;
use tensorwire_mesh::Region;

use super::Reshard;
use super::holdings::Slot;
use crate::Result;
use crate::error::error;
use crate::group::{Moves, WINDOW};
use crate::schedule::Spot;

/// Some elements of one tile.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run<'a> {
    /// Its place among this rank's source or destination tiles.
    pub tile: usize,
    /// A box within the tile.
    pub region: &'a Region,
    /// Which of the box's elements, counted in row-major order.
    pub elements: Range<u64>,
    /// The type that they have on the host. If a source has another, it is to be cast.
    pub dtype: &'a DType,
}

/// Copies between a rank's tiles and host memory, where runs lie side by side.
///
/// A round's `request` comes before the `lend` of the round before it, and nothing waits for a
/// `deliver`. So copies that run in the background overlap with the transfers.
pub trait Stage {
    /// Starts to copy runs of the sources to the host.
    fn request(&mut self, runs: &[Run<'_>]) -> Result<()>;

    /// The bytes of the oldest request, and room for `len` bytes that will arrive.
    fn lend(&mut self, len: usize) -> Result<(&[u8], &mut [u8])>;

    /// Starts to copy what has arrived in that room, verified, to runs of the destinations.
    fn deliver(&mut self, runs: &[Run<'_>]) -> Result<()>;
}

/// What a rank sends or receives in one round.
#[derive(Default)]
struct Batch<'a> {
    runs: Vec<Run<'a>>,
    /// The member and the size in bytes of each run.
    parts: Vec<(usize, usize)>,
}

impl Reshard {
    /// As [`update_in_place`](Self::update_in_place), in rounds that each take up to `round_bytes` of
    /// the `stage` each way, or an element for each peer if that is more. All ranks must call this one.
    pub fn update_through(
        &mut self,
        version: impl Into<Option<u64>>,
        round_bytes: usize,
        stage: &mut impl Stage,
    ) -> Result<u64> {
        let (version, ()) = self.begin(version.into(), Ok(()))?;
        let mut written = Vec::new();
        match self.run_rounds(round_bytes, stage, &mut written) {
            Ok(()) => Ok(self.applied(version)),
            Err(error) => {
                let dirty = self.share.names(written.into_iter());
                Err(self.torn(self.group.node.give_up(error), dirty))
            }
        }
    }

    fn run_rounds(
        &self,
        round_bytes: usize,
        stage: &mut impl Stage,
        written: &mut Vec<usize>,
    ) -> Result<()> {
        let Self { group, name, share, .. } = self;
        let (sends, receives) = (&share.schedule.sends, &share.schedule.receives);
        let quota = round_bytes / sends.len().max(receives.len()).max(1);
        let quota = group.all_reduce(name, Ok(quota), |ours, theirs| Ok(ours.min(theirs)))?;
        let outgoing = batches(sends, quota, |tile| share.sent(tile));
        let incoming = batches(receives, quota, |tile| share.received(tile));
        let count = outgoing.len().max(incoming.len());
        let count = group.all_reduce(name, Ok(count), |ours, theirs| Ok(ours.max(theirs)))?;

        let idle = Batch::default();
        stage.request(&outgoing.first().unwrap_or(&idle).runs)?;
        for round in 0..count {
            let [sent, next] = [round, round + 1].map(|n| outgoing.get(n).unwrap_or(&idle));
            let received = incoming.get(round).unwrap_or(&idle);
            stage.request(&next.runs)?;
            let (mut bytes, mut room) = stage.lend(received.byte_len())?;
            if (bytes.len(), room.len()) != (sent.byte_len(), received.byte_len()) {
                return Err(error!(Invalid, "the stage lent memory of another size than its runs"));
            }
            let mut moves = Moves {
                sends: sent.flows(|len| bytes.split_off(..len).map(Piece::from)),
                receives: received.flows(|len| room.split_off_mut(..len).map(Piece::from)),
            };
            group.transfer_typed(name, &mut moves, WINDOW, |to| sent.types(to))?;
            written.extend(received.runs.iter().map(|run| run.tile));
            stage.deliver(&received.runs)?;
        }
        group.agree_in(name, Ok(()))
    }
}

/// Cuts each member's flow into rounds. `held` gives the caller's tile and the type for a spot's.
fn batches<'a>(
    flows: &'a BTreeMap<usize, Vec<Spot>>,
    quota: usize,
    held: impl Fn(usize) -> (usize, &'a Slot),
) -> Vec<Batch<'a>> {
    let mut batches = Vec::<Batch<'a>>::new();
    for (&member, spots) in flows {
        let (mut round, mut used) = (0, 0);
        for Spot { tile, region } in spots {
            let (tile, Slot { dtype, element_bytes, .. }) = held(*tile);
            let mut start = 0;
            while start < region.len() {
                if used > 0 && used + element_bytes > quota {
                    (round, used) = (round + 1, 0);
                }
                let fitting = ((quota - used) / element_bytes).max(1);
                let elements = start..region.len().min(start + fitting as u64);
                let len = (elements.end - start) as usize * element_bytes;
                (start, used) = (elements.end, used + len);
                if round == batches.len() {
                    batches.push(Batch::default());
                }
                batches[round].runs.push(Run { tile, region, elements, dtype });
                batches[round].parts.push((member, len));
            }
        }
    }
    batches
}

impl Batch<'_> {
    fn byte_len(&self) -> usize {
        self.parts.iter().map(|(_, len)| len).sum()
    }

    /// For each member, the pieces that `next` gives for the sizes of its runs.
    fn flows<P, F: FromIterator<P>>(
        &self,
        mut next: impl FnMut(usize) -> Option<P>,
    ) -> Vec<(usize, F)> {
        let flows = self.parts.chunk_by(|a, b| a.0 == b.0);
        flows
            .map(|flow| (flow[0].0, flow.iter().filter_map(|part| next(part.1)).collect()))
            .collect()
    }

    fn types(&self, member: usize) -> Vec<DType> {
        let runs = self.runs.iter().zip(&self.parts).filter(|(_, part)| part.0 == member);
        runs.map(|(run, _)| run.dtype.clone()).collect()
    }
}
