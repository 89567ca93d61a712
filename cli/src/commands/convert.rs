//! `tensorwire convert`

use std::io::{self, IsTerminal};

use tensorwire_convert::ConvertOptions;

use crate::args::{InputArgs, OutputArgs, STANDARD_STREAM};
use crate::failure::Result;
use crate::progress::Bar;
use crate::show::{escaped, note, warn};

const EXAMPLES: &str = "\
Examples:
  tensorwire convert model.safetensors model.twr
  tensorwire convert model.twr norms.npz --only '*norm*'
  tensorwire convert model.twr layer.safetensors --root model.layers.0
  tensorwire convert model.twr - | ssh HOST tensorwire convert - model.twr";

/// Convert between tensorwire, safetensors, NumPy and Hurray formats
///
/// IN is recognised by its content. An existing OUT is replaced only by a complete new one. A
/// tensor or value that OUT's format cannot hold is refused by name.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    output: OutputArgs,
    /// Keep only the items whose whole name matches; * crosses . and /. May be repeated
    #[arg(long, value_name = "GLOB")]
    only: Vec<String>,
    /// Take the subtree of this name, and drop its prefix
    #[arg(long, value_name = "NAME")]
    root: Option<String>,
}

impl Args {
    pub(crate) fn run(self) -> Result {
        self.output.check()?;
        let path = &self.output.output;
        // In a pipeline only the last command draws, or the bars would fight for one line.
        let piped = path == STANDARD_STREAM;
        let input = self.input.open(if piped { Bar::hidden() } else { Bar::new("converting") })?;
        let options = ConvertOptions::default().with_only(self.only).with_root(self.root);
        let converted = self.output.store(input, options)?;
        converted.warnings.iter().for_each(warn);
        if !piped && io::stderr().is_terminal() {
            note!("wrote {}: {}", escaped(path.display()), converted.totals);
        }
        Ok(())
    }
}
