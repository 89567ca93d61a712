//! `tensorwire diff`

use std::path::PathBuf;

use tensorwire_convert::{DiffOptions, diff_with};

use crate::args::{LimitArgs, OnlyArgs, check_one_pipe};
use crate::failure::{Failure, Result};
use crate::progress::Bar;
use crate::show::to_stdout;

const EXAMPLES: &str = "\
Examples:
  tensorwire diff model.safetensors model.twr
  tensorwire diff float32.twr bfloat16.twr --only '*.weight' --rtol 0.004
  tensorwire convert model.twr - | tensorwire diff - model.safetensors";

/// Say what differs between two inputs, and by how much
///
/// Names, types, shapes, bytes and values are compared, whatever the formats, layouts and order.
/// The exit status is 1 if any differ.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A file in any format, a checkpoint's folder, or - for standard input
    a: PathBuf,
    /// What to compare it with
    b: PathBuf,
    #[command(flatten)]
    only: OnlyArgs,
    /// Compare floats by value, whatever their types, and let them differ by this much
    #[arg(long, value_name = "X", value_parser = tolerance)]
    atol: Option<f64>,
    /// Likewise, by this fraction of B's value. With both, the two add up
    #[arg(long, value_name = "X", value_parser = tolerance)]
    rtol: Option<f64>,
    #[command(flatten)]
    limits: LimitArgs,
}

impl Args {
    pub(crate) fn run(self) -> Result {
        check_one_pipe([&self.a, &self.b])?;
        let a = self.limits.open(&self.a)?.with_progress(Bar::new("comparing"));
        let mut options = DiffOptions::default().with_only(self.only.globs);
        if self.atol.or(self.rtol).is_some() {
            options = options.with_tolerance(self.atol.unwrap_or(0.0), self.rtol.unwrap_or(0.0));
        }
        let diff = diff_with(a, self.limits.open(&self.b)?, &options)?;
        to_stdout(|out| write!(out, "{diff}"))?;
        if diff.is_same() { Ok(()) } else { Err(Failure::status(1)) }
    }
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number| (0.0..f64::INFINITY).contains(number));
    number.ok_or("expected a finite number that is not negative, such as 1e-5")
}
