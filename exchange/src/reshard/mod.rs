//! Resharding: a set of named tensors goes from one layout to another, as often as the caller likes.

mod catalog;
mod holdings;
mod layout;
mod planning;
mod rounds;
mod sharded;
mod version;

pub(crate) use catalog::{Catalog, View, about};
pub(crate) use holdings::{Holdings, Slot};
pub(crate) use planning::{Member, Share};
pub use rounds::{Run, Stage};
pub use sharded::Sharded;
use tensorwire_blocking_driver::{Buffer, DType};
use tensorwire_mesh::DistArray;
pub(crate) use version::Proposal;

use crate::group::{Moves, WINDOW};
use crate::{Error, Group, Result, Tile, TileMut};
use tensorwire_blocking_driver::strided::{Piece, Sink};

/// An agreed plan for filling some distributed tensors from others.
///
/// An update takes one buffer for each tile that this rank holds: the tensors in the order in
/// which it declared them, and each one's in the order of [`DistArray::tiles`].
#[derive(Debug)]
pub struct Reshard {
    group: Group,
    /// What the ranks call an update, which tells this plan from others.
    name: String,
    share: Share,
    version: Option<u64>,
    /// An update in place has failed after it wrote to a destination.
    is_torn: bool,
}

impl Reshard {
    /// Plans collectively. Each rank declares the tensors that it holds a part of and those that it
    /// wants a part of, so neither mesh need know the other's layout.
    ///
    /// All ranks get an error if some disagree on a tensor's type, shape or layout, or if a
    /// destination has no source. A source that no destination asks for is left alone.
    pub fn new(group: &Group, sources: &[Sharded], destinations: &[Sharded]) -> Result<Self> {
        Self::plan(group, sources, destinations, false)
    }

    /// As [`new`](Self::new), but a destination may be of another floating-point type than its
    /// source, if any rank plans this way. The sender does the [`Cast`](crate::driver::Cast), into a
    /// copy that lasts for the update.
    pub fn casting(group: &Group, sources: &[Sharded], destinations: &[Sharded]) -> Result<Self> {
        Self::plan(group, sources, destinations, true)
    }

    fn plan(
        group: &Group,
        sources: &[Sharded],
        destinations: &[Sharded],
        may_cast: bool,
    ) -> Result<Self> {
        let (rank, job_rank, group_size) = (group.rank(), group.node.identity.rank, group.size());
        let member = Member { rank, job_rank, group_size, sources, destinations };
        let own = member.catalog().map(|catalog| Catalog { may_cast, ..catalog });
        let catalog = group.all_reduce("planning a reshard", own, Catalog::merge)?;
        let share = group.agree_in("planning a reshard", member.share(&catalog))?;
        let name = format!("an update by plan {}", group.plan_number());
        Ok(Self { group: group.clone(), name, share, version: None, is_torn: false })
    }

    /// The version that this rank's destinations hold: none before the first update, and after one
    /// in place that failed halfway.
    pub fn version(&self) -> Option<u64> {
        self.version.filter(|_| !self.is_torn)
    }

    /// The bytes that an update takes from this rank to each member that gets any, itself included.
    pub fn bytes_sent(&self) -> impl Iterator<Item = (usize, u64)> {
        self.share.bytes_sent()
    }

    /// Updates the destinations collectively, all or nothing, and returns the version.
    ///
    /// What arrives is staged in memory of its own, and applied only once every rank has verified
    /// all its parts. After an error this rank's destinations are unchanged.
    ///
    /// Ranks that give a `version` must give the same one, above the last. Those that give `None`
    /// learn it; if all do, it is the last plus 1, starting at 1.
    pub fn update(
        &mut self,
        version: impl Into<Option<u64>>,
        sources: &[Tile<'_>],
        destinations: &mut [TileMut<'_>],
    ) -> Result<u64> {
        let (own, recast) = (self.group.rank(), self.share.recast(sources));
        let prepared = self.bind(sources, &recast, destinations).and_then(|moves| {
            let remote = moves.receives.iter().filter(|&&(from, _)| from != own);
            let stage = |(from, sink): &(_, Sink<'_>)| {
                Ok((*from, Buffer::for_overwrite(sink.left() as u64)?))
            };
            Ok((remote.map(stage).collect::<Result<Vec<_>>>()?, moves))
        });
        let (version, (mut staged, moves)) = self.begin(version.into(), prepared)?;

        let (mut local, sends): (Vec<_>, _) =
            moves.sends.into_iter().partition(|&(to, _)| to == own);
        let receives = staged
            .iter_mut()
            .map(|(from, bytes)| (*from, Sink::from_iter([Piece::from(&mut **bytes)])));
        self.complete(&mut Moves { sends, receives: receives.collect() })?;

        let mut staged = staged.into_iter();
        for (from, mut sink) in moves.receives {
            if from == own {
                local.iter_mut().for_each(|(_, source)| sink.fill_from(source));
            } else if let Some((_, bytes)) = staged.next() {
                sink.write(&bytes);
            }
        }
        Ok(self.applied(version))
    }

    /// As [`update`](Self::update), but straight into the destinations, with no memory for staging.
    /// After an error, [`Error::dirty`](crate::Error::dirty) names those that were written to.
    pub fn update_in_place(
        &mut self,
        version: impl Into<Option<u64>>,
        sources: &[Tile<'_>],
        destinations: &mut [TileMut<'_>],
    ) -> Result<u64> {
        let recast = self.share.recast(sources);
        let bound = self.bind(sources, &recast, destinations);
        let (version, mut moves) = self.begin(version.into(), bound)?;
        if let Err(error) = self.complete(&mut moves) {
            let dirty = self.share.names(self.share.schedule.written_tiles(&moves));
            return Err(self.torn(error, dirty));
        }
        Ok(self.applied(version))
    }

    fn bind<'a>(
        &self,
        sources: &[Tile<'a>],
        recast: &'a Result<Vec<Buffer>>,
        destinations: &'a mut [TileMut<'_>],
    ) -> Result<Moves<'a>> {
        self.share.bind(sources, recast.as_ref().map_err(Clone::clone)?, destinations)
    }

    /// Agrees that every rank is `ready`, and on the version, before a byte moves.
    fn begin<T>(&self, version: Option<u64>, ready: Result<T>) -> Result<(u64, T)> {
        let own = ready.as_ref().map(|_| Proposal::new(&self.group, version)).map_err(Clone::clone);
        Ok((self.group.all_reduce(&self.name, own, Proposal::merge)?.after(self.version)?, ready?))
    }

    fn torn(&mut self, error: Error, dirty: Vec<String>) -> Error {
        self.is_torn |= !dirty.is_empty();
        error.with_dirty(dirty)
    }

    fn applied(&mut self, version: u64) -> u64 {
        (self.version, self.is_torn) = (Some(version), false);
        version
    }

    fn complete(&self, moves: &mut Moves<'_>) -> Result<()> {
        self.group.transfer_typed(&self.name, moves, WINDOW, |to| self.share.types_sent(to))?;
        self.group.agree_in(&self.name, Ok(()))
    }
}

impl Group {
    /// Copies `source` to `destination` collectively. They are distributed arrays, or views, of
    /// one shape.
    ///
    /// Each comes with this rank's tiles, whole whatever the view. To repeat it without planning
    /// again, or to stage it, use a [`Reshard`].
    pub fn assign(
        &self,
        dtype: &DType,
        source: (&DistArray, &[Tile<'_>]),
        destination: (&DistArray, &mut [TileMut<'_>]),
    ) -> Result<()> {
        let declare = |array: &DistArray| [Sharded::new("array", dtype.clone(), array.clone())];
        let mut plan = Reshard::new(self, &declare(source.0), &declare(destination.0))?;
        plan.update_in_place(None, source.1, destination.1).map(drop)
    }
}
