//! `tensorwire stats`

use tensorwire_blocking_driver::Brief;

use crate::args::{OnlyArgs, ReportArgs};
use crate::failure::Result;
use crate::progress::Bar;
use crate::show::warn;

const EXAMPLES: &str = "\
Examples:
  tensorwire stats model.safetensors --only '*.q_proj.*'
  tensorwire stats ckpt --check-finite > /dev/null";

/// Show each tensor's range, mean, deviation, zeros, NaNs, infinities and histogram
///
/// The first four are over its finite elements. The histogram runs from the lowest to the highest,
/// and is drawn from a sample; the figures count every element.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    only: OnlyArgs,
    /// Exit with 1, naming the tensor, if any element is NaN or infinite
    #[arg(long)]
    check_finite: bool,
}

impl Args {
    pub(crate) fn run(self) -> Result {
        let input = self.report.input.open(Bar::new("reading"))?;
        let stats = tensorwire_convert::stats(input, &self.only.globs)?;
        self.report.print(&stats, |out| stats.write_json(out))?;
        if self.check_finite {
            stats.check_finite()?;
            for tensor in stats.tensors.iter().filter(|tensor| tensor.is_opaque) {
                warn(format!(
                    "'{}' was not checked: its elements are unknown",
                    Brief(&tensor.path)
                ));
            }
        }
        Ok(())
    }
}
