//! `tensorwire digest`

use crate::args::InputArgs;
use crate::failure::Result;
use crate::progress::Bar;
use crate::show::to_stdout;

const EXAMPLES: &str = "\
Examples:
  tensorwire digest model.twr
  tensorwire digest model.safetensors --json";

/// Print each tensor's SHA-256, which is the same in every format
///
/// The hash is of the elements, row-major and little-endian, whatever their layout or sharding.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    input: InputArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) fn run(self) -> Result {
        let digests = tensorwire_convert::digest(self.input.open(Bar::new("hashing"))?)?;
        Ok(to_stdout(
            |out| if self.json { digests.write_json(out) } else { write!(out, "{digests}") },
        )?)
    }
}
