//! `tensorwire delta`

use std::path::PathBuf;

use tensorwire_convert::Format;

use crate::args::{LimitArgs, OutputArgs, check_one_pipe};
use crate::failure::{Failure, Result};

const EXAMPLES: &str = "\
Examples:
  tensorwire delta step-100.safetensors step-101.safetensors update.twr
  tensorwire delta old new - | ssh HOST tensorwire apply model.twr - model.twr";

/// Write what turns one state into another
///
/// A tensor that BASE has too, with the same type and shape, is stored as its changes. Any other is
/// compressed. `apply` gives NEW back, bit for bit.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The earlier state: a file in any format, a checkpoint's folder, or - for standard input
    base: PathBuf,
    /// The later one
    new: PathBuf,
    /// The delta, a tensorwire stream; - is standard output
    #[arg(value_name = "OUT")]
    output: PathBuf,
    /// Write OUT in place, for a file system that cannot rename; a failure then loses the old file
    #[arg(long)]
    no_atomic: bool,
    #[command(flatten)]
    limits: LimitArgs,
}

impl Args {
    pub(crate) fn run(self) -> Result {
        let Self { base, new, output, no_atomic, limits } = self;
        check_one_pipe([&base, &new])?;
        if let Some(format) = Format::of_path(&output).ok().filter(|format| !format.is_twr()) {
            return Err(Failure::usage(format!("{format} cannot hold a delta; end OUT with .twr")));
        }
        let output =
            OutputArgs { output, to: Some(Format::TWR), no_atomic, ..OutputArgs::default() };
        output.check()?;
        let new = limits.open(&new)?.with_progress(output.bar("comparing"));
        output.report(&output.store_delta(limits.open(&base)?, new)?);
        Ok(())
    }
}
