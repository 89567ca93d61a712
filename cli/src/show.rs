//! Text for people: notes, warnings and safe names.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use tensorwire_blocking_driver::Key;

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

/// Lends `print` a buffered standard output for a report, and flushes it.
pub(crate) fn to_stdout(print: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    unless_closed(print(&mut out).and_then(|()| out.flush()))
}

/// Forgives a reader of a report who has seen enough, as `head` has. Data that is cut is a failure.
pub(crate) fn unless_closed(printed: io::Result<()>) -> io::Result<()> {
    match printed {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

/// `text` with its control characters escaped, so that it cannot steer a terminal.
pub(crate) fn escaped(text: impl Display) -> String {
    Key::from(text.to_string()).to_string()
}
