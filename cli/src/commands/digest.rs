//! `tensorwire digest`

use crate::args::ReportArgs;
use crate::failure::Result;
use crate::progress::Bar;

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
    report: ReportArgs,
}

impl Args {
    pub(crate) fn run(self) -> Result {
        let digests = tensorwire_convert::digest(self.report.input.open(Bar::new("hashing"))?)?;
        self.report.print(&digests, |out| digests.write_json(out))
    }
}
