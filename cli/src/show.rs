//! Text for people: safe names, sizes, counts and aligned columns.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use indicatif::{BinaryBytes, HumanCount};
use tensorwire_blocking_driver::Key;
use unicode_width::UnicodeWidthStr;

/// A wider cell overflows its column, so that one long name does not pad every row.
const MAX_COLUMN_WIDTH: usize = 80;

/// Writes a line to standard error in one piece. Unlike `eprintln!`, it cannot panic.
macro_rules! note {
    ($($line:tt)+) => {{
        let line = format!($($line)+) + "\n";
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}
pub(crate) use note;

/// Tells the user of something that does not stop the command.
pub(crate) fn warn(warning: impl Display) {
    note!("warning: {}", escaped(warning));
}

/// Lends `print` a buffered standard output, and flushes it.
pub(crate) fn to_stdout(print: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    print(&mut out)?;
    out.flush()
}

/// `text` with its control characters escaped, so that it cannot steer a terminal.
pub(crate) fn escaped(text: impl Display) -> String {
    Key::from(text.to_string()).to_string()
}

/// Such as `256.60 MiB`.
pub(crate) fn size(bytes: u64) -> String {
    BinaryBytes(bytes).to_string()
}

/// Such as `1 tensor` or `1,024 tensors`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Which side of its column a cell keeps to.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Align {
    Left,
    Right,
}

/// Writes rows in aligned columns. A row may be short, and its last cell then runs on freely.
pub(crate) fn table(
    out: &mut dyn Write,
    columns: &[Align],
    rows: &[Vec<String>],
) -> io::Result<()> {
    let mut widths = vec![0; columns.len()];
    for row in rows {
        let aligned =
            if row.len() < columns.len() { row.len().saturating_sub(1) } else { row.len() };
        for (width, cell) in widths.iter_mut().zip(&row[..aligned]) {
            *width = cell.width().min(MAX_COLUMN_WIDTH).max(*width);
        }
    }
    for row in rows {
        let cells = row.iter().zip(columns).zip(&widths).map(|((cell, align), width)| {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            match align {
                Align::Left => format!("{cell}{padding}"),
                Align::Right => format!("{padding}{cell}"),
            }
        });
        writeln!(out, "{}", Vec::from_iter(cells).join("  ").trim_end())?;
    }
    Ok(())
}
