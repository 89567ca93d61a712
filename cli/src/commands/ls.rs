//! `tensorwire ls`

use crate::args::ReportArgs;
use crate::failure::Result;
use crate::progress::Bar;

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
    report: ReportArgs,
}

impl Args {
    pub(crate) fn run(self) -> Result {
        let listing = tensorwire_convert::list(self.report.input.open(Bar::new("reading"))?)?;
        self.report.print(&listing, |out| listing.write_json(out))
    }
}
