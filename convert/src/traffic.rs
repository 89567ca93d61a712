//! Who sends how much to whom, drawn as a shaded matrix.

use std::fmt;

use crate::show;

/// More ranks than this along a side share their cells, so that the matrix fits a terminal.
const MAX_CELLS: usize = 32;
const SHADES: [&str; 5] = ["··", "░░", "▒▒", "▓▓", "██"];

/// The bytes that go from each sender to each receiver. `Display` draws a row for each sender.
///
/// ```
/// let mut traffic = tensorwire_convert::Traffic::new(1, 3);
/// traffic.add(0, 0, 400);
/// traffic.add(0, 2, 100);
/// assert_eq!(traffic.to_string().lines().nth(1), Some("from 0  ██ ·· ░░  500 B"));
/// ```
#[derive(Clone, Debug)]
pub struct Traffic {
    senders: Side,
    receivers: Side,
    /// A row after another.
    cells: Vec<u64>,
}

#[derive(Clone, Copy, Debug)]
struct Side {
    ranks: usize,
    ranks_per_cell: usize,
}

impl Side {
    fn new(ranks: usize) -> Self {
        Self { ranks, ranks_per_cell: ranks.div_ceil(MAX_CELLS).max(1) }
    }

    /// The first rank of each cell.
    fn firsts(self) -> impl ExactSizeIterator<Item = usize> {
        (0..self.ranks).step_by(self.ranks_per_cell)
    }

    fn digits(self) -> usize {
        self.firsts().last().unwrap_or(0).to_string().len()
    }
}

impl Traffic {
    /// Nothing yet, between so many ranks, each side counted from 0.
    pub fn new(senders: usize, receivers: usize) -> Self {
        let (senders, receivers) = (Side::new(senders), Side::new(receivers));
        Self {
            senders,
            receivers,
            cells: vec![0; senders.firsts().len() * receivers.firsts().len()],
        }
    }

    /// Counts `bytes` from one rank to another.
    ///
    /// # Panics
    /// If either is not among the ranks of its side.
    pub fn add(&mut self, sender: usize, receiver: usize, bytes: u64) {
        assert!(sender < self.senders.ranks && receiver < self.receivers.ranks);
        let row = sender / self.senders.ranks_per_cell * self.receivers.firsts().len();
        let cell = &mut self.cells[row + receiver / self.receivers.ranks_per_cell];
        *cell = cell.saturating_add(bytes);
    }

    /// The bytes in each cell, so that ranks that have each counted their own can add them up.
    pub fn cells_mut(&mut self) -> &mut [u64] {
        &mut self.cells
    }
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (columns, digits) = (self.receivers.firsts().len(), self.senders.digits());
        let gap = if columns <= MAX_CELLS / 2 { " " } else { "" };
        // A label that is wider than a cell takes the places of the next ones.
        let span = (self.receivers.digits() + 1).div_ceil(2 + gap.len());
        let label = |rank| format!("{rank:<0$}", span * (2 + gap.len()));
        let labels: String = self.receivers.firsts().step_by(span).map(label).collect();
        writeln!(f, "{:>1$}  {2}", "to", "from ".len() + digits, labels.trim_end())?;

        let most = self.cells.iter().copied().max().unwrap_or(0);
        let shade =
            |&bytes: &u64| SHADES[(4 * u128::from(bytes)).div_ceil(most.max(1).into()) as usize];
        for (rank, row) in self.senders.firsts().zip(self.cells.chunks(columns.max(1))) {
            let shades = Vec::from_iter(row.iter().map(shade)).join(gap);
            let sent = show::size(row.iter().copied().fold(0, u64::saturating_add));
            writeln!(
                f,
                "{} {rank:>digits$}  {shades}  {sent}",
                if rank == 0 { "from" } else { "    " }
            )?;
        }
        write!(f, "{} nothing, {} up to {}", SHADES[0], SHADES[1..].join(" "), show::size(most))?;
        match [self.senders, self.receivers].map(|side| side.ranks_per_cell as u64) {
            [1, 1] => writeln!(f),
            [senders, receivers] => {
                let sides =
                    (show::counted(senders, "sender"), show::counted(receivers, "receiver"));
                writeln!(f, "; a cell is {} by {}", sides.0, sides.1)
            }
        }
    }
}
