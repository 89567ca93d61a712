//! `tensorwire verify`

use crate::args::InputArgs;
use crate::failure::Result;
use crate::progress::Bar;
use crate::show::to_stdout;

const EXAMPLES: &str = "\
Examples:
  tensorwire verify model.twr
  cat model.twr | tensorwire verify -";

/// Check every byte
///
/// A fault is reported with its tensor and byte offset. Of a format without checksums, only the
/// structure can be checked.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    input: InputArgs,
}

impl Args {
    pub(crate) fn run(self) -> Result {
        let verified = tensorwire_convert::verify(self.input.open(Bar::new("verifying"))?)?;
        Ok(to_stdout(|out| write!(out, "{verified}"))?)
    }
}
