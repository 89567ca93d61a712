//! The `tensorwire` command, as one function that the binary and the Python wheel both call.
//!
//! This crate reads arguments and shows results. What it knows of formats and meshes comes from the
//! crates below it. The command line is the interface: this is not a promised Rust API.

#![forbid(unsafe_code)]

mod args;
mod commands;
mod failure;
mod interrupt;
mod link;
mod progress;
mod show;
mod usage;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{CommandFactory, Parser};

pub use crate::args::size;
use crate::commands::Command;
use crate::failure::Failure;

const AFTER_HELP: &str = "\
Examples:
  tensorwire demo
  tensorwire convert model.safetensors model.twr
  tensorwire ls model.twr

Exit status: 0 done; 1 damaged, different, refused or failed; 2 wrong usage.";

/// Convert, inspect, verify and send tensors, with every byte checked
#[derive(Debug, Parser)]
#[command(name = "tensorwire", version, after_help = AFTER_HELP, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// Runs the command with these arguments, which exclude the program's name, and returns its exit
/// status. It takes over the process's interrupt signals, so the caller should exit next.
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> u8 {
    let arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
    let outcome = match Cli::try_parse_from(["tensorwire".into()].iter().chain(&arguments)) {
        Ok(cli) => {
            interrupt::watch().map_err(Failure::from).and_then(|()| cli.command.run(Cli::command))
        }
        Err(error) => usage::explain(&error, &Cli::command(), arguments.first()),
    };
    outcome.map_or_else(Failure::report, |()| 0)
}

/// The input of these arguments, if they are those of `convert`, for a caller that reads more formats.
pub fn input_to_convert(arguments: &[OsString]) -> Option<PathBuf> {
    let matches = Cli::command().no_binary_name(true).try_get_matches_from(arguments).ok()?;
    matches.subcommand_matches("convert")?.get_one("input").cloned()
}
