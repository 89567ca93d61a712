//! Sparse exchange: each rank states only what it sends, and learns what it will receive.

use std::collections::HashMap;

use tensorwire_mesh::{ExchangeTable, Message, Packing, TableDraft, TableEntry};

use crate::error::error;
use crate::group::{Moves, WINDOW};
use crate::{Group, Result};
use tensorwire_blocking_driver::strided::Piece;

/// An agreed table of messages, for any number of exchanges.
#[derive(Debug)]
pub struct SparseExchange {
    group: Group,
    name: String,
    table: ExchangeTable,
    window: usize,
}

impl SparseExchange {
    /// Builds the table collectively, from this rank's `sends`, for buffers of at most
    /// `max_alloc_size` bytes. A message that is too long, not this rank's or for no member is an
    /// error on every rank.
    pub fn new(group: &Group, sends: &[Message], max_alloc_size: usize) -> Result<Self> {
        let draft = TableDraft::new(group.rank(), group.size(), max_alloc_size, sends.to_vec());
        let notices = group.all_to_all(draft.notices())?;
        let table = draft.finish(&notices)?;
        let name = format!("a sparse exchange by table {}", group.plan_number());
        Ok(Self { group: group.clone(), name, table, window: WINDOW })
    }

    /// Sets to how many ranks this one sends at once; the default is 128. No window can deadlock.
    #[must_use]
    pub fn with_window(self, window: usize) -> Self {
        Self { window, ..self }
    }

    /// This rank's messages, where each lies, and the sizes of the buffers.
    pub fn table(&self) -> &ExchangeTable {
        &self.table
    }

    /// Exchanges collectively. If a rank has too few or too small buffers, all get that error
    /// before a byte moves. After any other, the `receives` hold unspecified bytes.
    pub fn run(&self, sends: &[impl AsRef<[u8]>], receives: &mut [impl AsMut<[u8]>]) -> Result<()> {
        let sends: Vec<_> = sends.iter().map(AsRef::as_ref).collect();
        let receives = receives.iter_mut().map(AsMut::as_mut).collect();
        let mut moves = self.group.agree_in(&self.name, self.bind(sends, receives))?;
        self.group.transfer(&self.name, &mut moves, self.window)
    }

    fn bind<'a>(&self, sends: Vec<&'a [u8]>, mut receives: Vec<&'a mut [u8]>) -> Result<Moves<'a>> {
        if self.window == 0 {
            return Err(error!(Invalid, "a window of 0 lets nothing through"));
        }
        self.table.sends().check_buffers(sends.iter().map(|buffer| buffer.len()))?;
        self.table.receives().check_buffers(receives.iter().map(|buffer| buffer.len()))?;
        let read = |entry: &TableEntry| Piece::from(&sends[entry.buffer()][entry.range()]);
        // Messages lie in order and without gaps, so each is the front of what is left.
        let written = |entry: &TableEntry| {
            let bytes = receives[entry.buffer()].split_off_mut(..entry.message().byte_len());
            Piece::from(bytes.expect("the buffers were checked"))
        };
        Ok(Moves {
            sends: by_peer(self.table.sends(), Message::receiver, read),
            receives: by_peer(self.table.receives(), Message::sender, written),
        })
    }
}

/// Gathers the messages that have bytes by peer, and the peers in the order of their first.
fn by_peer<P, C: FromIterator<P>>(
    packing: &Packing,
    peer: fn(Message) -> usize,
    mut piece: impl FnMut(&TableEntry) -> P,
) -> Vec<(usize, C)> {
    let (mut places, mut lists) = (HashMap::new(), Vec::new());
    for entry in packing.entries().iter().filter(|entry| entry.message().byte_len() > 0) {
        let peer = peer(entry.message());
        let place = *places.entry(peer).or_insert_with(|| {
            lists.push((peer, Vec::new()));
            lists.len() - 1
        });
        lists[place].1.push(piece(entry));
    }
    lists.into_iter().map(|(peer, pieces)| (peer, pieces.into_iter().collect())).collect()
}
