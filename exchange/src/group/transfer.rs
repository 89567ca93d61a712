//! The step that every planned exchange shares: bytes from the callers' buffers on some ranks
//! straight into the callers' buffers on others.
//!
//! A rank first lends all its receive buffers, and then gives each peer a ticket for them. Nothing
//! is sent without a ticket, so a link's reader never has to wait or buffer, and no window on the
//! sends can deadlock.

use std::collections::{BTreeMap, BTreeSet};

use tensorwire_blocking_driver::{self as driver, DType, Head, Item, Outline, Stores, TensorSpec};

use super::Group;
use super::message::Letter;
use crate::Result;
use crate::node::{Inlet, Outlet, Purpose, Scope};
use crate::protocol;
use tensorwire_blocking_driver::strided::{Sink, Source};

/// To how many ranks one rank sends at once, unless the caller says otherwise.
pub(crate) const WINDOW: usize = 128;
/// More bytes than this would not stay in cache until the caller uses them.
const CACHED_BYTES: usize = 4 << 20;

/// One rank's bytes for each member and from each, itself included. None of them is empty.
#[derive(Default)]
pub(crate) struct Moves<'a> {
    /// In the order in which they start.
    pub(crate) sends: Vec<(usize, Source<'a>)>,
    pub(crate) receives: Vec<(usize, Sink<'a>)>,
}

impl Group {
    /// Does the `moves`. Only ranks that exchange bytes wait for each other; any error fails the job.
    pub(crate) fn transfer(&self, name: &str, moves: &mut Moves<'_>, window: usize) -> Result<()> {
        self.transfer_typed(name, moves, window, |_| Vec::new())
    }

    /// As [`transfer`](Self::transfer). If this group compresses, `types` gives the element type of
    /// each piece for a member.
    pub(crate) fn transfer_typed(
        &self,
        name: &str,
        moves: &mut Moves<'_>,
        window: usize,
        types: impl Fn(usize) -> Vec<DType>,
    ) -> Result<()> {
        let call = self.call(name)?;
        let is_own = |member: usize| member == self.rank;
        let (own_source, sends): (Vec<_>, Vec<_>) =
            moves.sends.iter_mut().partition(|m| is_own(m.0));
        let (own_sink, receives): (Vec<_>, Vec<_>) =
            moves.receives.iter_mut().partition(|m| is_own(m.0));
        let incoming: usize = receives.iter().map(|(_, sink)| sink.left()).sum();
        let stores = if incoming > CACHED_BYTES { Stores::Streaming } else { Stores::Cached };
        Scope::run(&self.node, Purpose::Transfer(self.id), |scope| {
            let mut tickets = BTreeMap::from_iter(sends.iter().map(|(to, _)| (*to, None)));
            for (from, sink) in receives {
                let read = move |inlet: &mut Inlet| read_chunk(inlet, sink, stores);
                let ticket = scope.receive(self.job_rank(*from)?, read);
                tickets.insert(*from, Some(ticket));
            }
            tickets.iter().try_for_each(|(&member, ticket)| call.tell(member, Ok(ticket)))?;
            for (to, source) in sends {
                let (peer, mut block) = (self.job_rank(*to)?, Vec::new());
                let ticket = call.hear::<Option<i64>>(*to)??;
                let ticket = ticket.ok_or_else(|| protocol::broken().at(peer))?;
                tickets.remove(to);
                scope.wait_for_room(window)?;
                let types = if self.compresses { types(*to) } else { Vec::new() };
                scope.send(peer, move |outlet| {
                    write_chunk(outlet, ticket, source, &types, &mut block)
                });
            }
            for ((_, source), (_, sink)) in own_source.into_iter().zip(own_sink) {
                sink.fill_from(source);
            }
            tickets.keys().try_for_each(|&member| call.hear::<Option<i64>>(member)?.map(drop))
        })
    }

    /// A sparse exchange of items: takes some with their receivers, and returns those for this
    /// member with their senders, by sender and then in the sender's order. It is collective, but
    /// no member need know who has something for it.
    pub fn exchange(&self, items: &[(usize, &Item)]) -> Result<Vec<(usize, Item)>> {
        let receivers = items.iter().try_for_each(|&(to, _)| self.job_rank(to).map(drop));
        self.agree_in("exchange", receivers)?;
        let mut tallies = vec![Vec::new(); self.size()];
        items.iter().for_each(|&(to, _)| tallies[to].push(0));
        let tallies = self.all_to_all(tallies)?.into_iter().enumerate();
        let from: Vec<_> = tallies.flat_map(|(from, tally)| vec![from; tally.len()]).collect();
        let arrived = self.trade("exchange", items, &from)?;
        Ok(from.into_iter().zip(arrived).collect())
    }

    /// Sends each item to its member, and takes one from each member in `from`, in order. Only
    /// those ranks wait for each other; any error fails the job.
    pub(crate) fn trade(
        &self,
        name: &str,
        items: &[(usize, &Item)],
        from: &[usize],
    ) -> Result<Vec<Item>> {
        let call = self.call(name)?;
        let mut peers: BTreeSet<_> = items.iter().map(|&(to, _)| to).chain(from.to_vec()).collect();
        peers.remove(&self.rank);
        let letters: Vec<_> = items.iter().map(|&(to, item)| (to, Letter::Item(item))).collect();
        let trade = || {
            peers.iter().try_for_each(|&member| call.tell(member, Ok(&())))?;
            self.send_all(call.address, &letters)?;
            peers.iter().try_for_each(|&member| call.hear::<()>(member)?)?;
            from.iter()
                .map(|&member| self.node.collect(self.job_rank(member)?, call.address))
                .collect()
        };
        let received: Result<_> = trade();
        received.map_err(|error| self.node.give_up(error))
    }
}

fn write_chunk(
    outlet: &mut Outlet,
    ticket: i64,
    source: &mut Source<'_>,
    types: &[DType],
    block: &mut Vec<u8>,
) -> driver::Result<bool> {
    let packed_at = block.as_ptr();
    let chunk = source.next_chunk(block);
    // The type only guides compression. A chunk may span pieces, so no rule on contents may apply.
    let fits = |dtype: &&DType| {
        **dtype != DType::Bool && (8 * chunk.len()).is_multiple_of(dtype.bits() as usize)
    };
    let dtype = types.get(source.pieces_begun() - 1).filter(fits).unwrap_or(&DType::UInt8);
    let spec = TensorSpec::new(dtype.clone(), [8 * chunk.len() as u64 / u64::from(dtype.bits())])?;
    outlet.writer.set_compressing(!types.is_empty());
    outlet.writer.write_head(&Head::keyed(ticket, Outline::Tensor(spec)))?;
    match chunk.as_ptr() == packed_at {
        true => outlet.write_own(chunk)?,
        false => outlet.write_borrowed(chunk)?,
    }
    if source.left() > 0 {
        return Ok(false);
    }
    outlet.writer.flush().map(|()| true)
}

fn read_chunk(inlet: &mut Inlet, sink: &mut Sink<'_>, stores: Stores) -> driver::Result<bool> {
    let len = usize::try_from(inlet.chunk_len).ok().filter(|&len| len <= sink.left());
    let len = len.ok_or_else(|| {
        driver::Error::new(driver::ErrorKind::Mismatch, "sent more bytes than the plan has")
    })?;
    match sink.take_contiguous(len) {
        Some(buffer) => inlet.reader.read_shared(buffer, stores)?,
        None => inlet.read_blocks(|block| sink.write_with(block, stores))?,
    }
    Ok(sink.left() == 0)
}
