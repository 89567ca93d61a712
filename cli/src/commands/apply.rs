//! `tensorwire apply`

use std::path::PathBuf;

use tensorwire_convert::ConvertOptions;

use crate::args::{LimitArgs, OutputArgs, check_one_pipe};
use crate::failure::{Failure, Result};

/// Each link holds a file open, and a few calls on the stack.
const MAX_DELTAS: usize = 200;

const EXAMPLES: &str = "\
Examples:
  tensorwire apply model.twr update.twr model.twr
  tensorwire apply step-100.safetensors 101.twr 102.twr 103.twr step-103.safetensors";

/// Apply a delta, or a chain of them, to its base
///
/// A wrong, changed or already updated base is refused by tensor, and nothing is written. OUT may
/// be BASE.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// What the first delta was made from, in any format, or - for standard input
    base: PathBuf,
    /// The deltas, oldest first
    #[arg(value_name = "DELTA", required = true)]
    deltas: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    limits: LimitArgs,
}

impl Args {
    pub(crate) fn run(self) -> Result {
        check_one_pipe(self.deltas.iter().chain([&self.base]))?;
        if self.deltas.len() > MAX_DELTAS {
            let failure =
                Failure::new(format!("the chain is over the limit of {MAX_DELTAS} deltas"));
            return Err(failure.with_hint("apply it in parts"));
        }
        self.output.check()?;
        let mut state = self.limits.open(&self.base)?;
        for delta in &self.deltas {
            state = self.limits.open(delta)?.with_base(state);
        }
        let state = state.with_progress(self.output.bar("applying"));
        self.output.report(&self.output.store(state, ConvertOptions::default())?);
        Ok(())
    }
}
