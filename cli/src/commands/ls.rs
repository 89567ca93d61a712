//! `tensorwire ls`

use std::num::NonZeroUsize;

use crate::args::{OnlyArgs, ReportArgs};
use crate::failure::Result;
use crate::progress::Bar;

const EXAMPLES: &str = "\
Examples:
  tensorwire ls model.twr
  tensorwire ls ckpt --only 'model.*' --depth 3
  tensorwire ls model.safetensors --json";

/// List names, types, shapes and sizes as a tree
///
/// A file's tensor data is not read, so damage to it goes unnoticed; see `verify`.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    only: OnlyArgs,
    /// Cut names after this many parts, and sum up what lies below
    #[arg(long, value_name = "N")]
    depth: Option<NonZeroUsize>,
}

impl Args {
    pub(crate) fn run(self) -> Result {
        let input = self.report.input.open(Bar::new("reading"))?;
        let listing =
            tensorwire_convert::list_with(input, &self.only.globs, self.depth.map(Into::into))?;
        self.report.print(&listing, |out| listing.write_json(out))
    }
}
