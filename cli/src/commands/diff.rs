//! `tensorwire diff`

use std::path::PathBuf;

use crate::args::{LimitArgs, STANDARD_STREAM};
use crate::failure::{Failure, Result};
use crate::progress::Bar;
use crate::show::to_stdout;

const EXAMPLES: &str = "\
Examples:
  tensorwire diff model.safetensors model.twr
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
    limits: LimitArgs,
}

impl Args {
    pub(crate) fn run(self) -> Result {
        if self.a == *STANDARD_STREAM && self.b == *STANDARD_STREAM {
            return Err(Failure::usage("only one of A and B can be standard input"));
        }
        let a = self.limits.open(&self.a)?.with_progress(Bar::new("comparing"));
        let diff = tensorwire_convert::diff(a, self.limits.open(&self.b)?)?;
        to_stdout(|out| write!(out, "{diff}"))?;
        if diff.is_same() { Ok(()) } else { Err(Failure::status(1)) }
    }
}
