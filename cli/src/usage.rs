//! What is shown when the arguments do not parse.

use std::ffi::OsString;

use crate::failure::{Failure, Result};
use crate::show::unless_closed;

/// Shows the help or version that was asked for, or puts clap's complaint in our two lines.
pub(crate) fn explain(
    error: &clap::Error,
    command: &clap::Command,
    first_argument: Option<&OsString>,
) -> Result {
    let text = error.to_string();
    let Some(complaint) = text.strip_prefix("error: ") else {
        unless_closed(error.print())?;
        return if error.use_stderr() { Err(Failure::status(2)) } else { Ok(()) };
    };
    let cause = complaint.split("\n\n").next().unwrap_or(complaint);
    let tip = complaint.lines().find_map(|line| line.trim().strip_prefix("tip: "));
    let hint = match (tip, first_argument) {
        (Some(tip), _) => tip.into(),
        (None, Some(name)) if command.find_subcommand(name).is_some() => {
            format!("see `tensorwire {} --help`", name.display())
        }
        (None, _) => "see `tensorwire --help`".into(),
    };
    Err(Failure::usage(Vec::from_iter(cause.lines().map(str::trim)).join(" ")).with_hint(hint))
}
