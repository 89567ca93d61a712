//! `tensorwire ls`

use crate::args::InputArgs;
use crate::failure::Result;
use crate::progress::Bar;
use crate::show::to_stdout;

const EXAMPLES: &str = "\
Examples:
  tensorwire ls model.twr
  tensorwire ls model.safetensors --json";

/// List names, types, shapes and sizes as a tree
///
/// A file's tensor data is not read, so damage to it goes unnoticed; see `verify`.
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
        let listing = tensorwire_convert::list(self.input.open(Bar::new("reading"))?)?;
        Ok(to_stdout(
            |out| if self.json { listing.write_json(out) } else { write!(out, "{listing}") },
        )?)
    }
}
