//! `tensorwire convert`

use tensorwire_blocking_driver::{Cast, DType, Error};
use tensorwire_convert::ConvertOptions;

use crate::args::{InputArgs, OnlyArgs, OutputArgs, size};
use crate::failure::{Failure, Result};

const EXAMPLES: &str = "\
Examples:
  tensorwire convert model.safetensors model.twr
  tensorwire convert model.safetensors model.twr --compress
  tensorwire convert model.twr norms.npz --only '*norm*'
  tensorwire convert model.twr layer.safetensors --root model.layers.0
  tensorwire convert ckpt exported --root model --to hf --dtype bfloat16
  tensorwire convert model.twr - | ssh HOST tensorwire convert - model.twr";

/// Convert between tensorwire, safetensors, Hugging Face, NumPy and Hurray formats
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
    #[command(flatten)]
    only: OnlyArgs,
    /// Take the subtree of this name, and drop its prefix
    #[arg(long, value_name = "NAME")]
    root: Option<String>,
    /// Cast the floating-point tensors of 16 bits or more to this type, such as bfloat16, rounding
    /// as PyTorch does. A finite value that is too large for it is an error
    #[arg(long, value_name = "TYPE", value_parser = float_type)]
    dtype: Option<DType>,
    /// With --to hf, the most bytes of tensors in one file [default: 5GB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_shard_size: Option<u64>,
}

fn float_type(text: &str) -> Result<DType, Error> {
    text.parse().and_then(|dtype| Cast::new(&dtype, &dtype).map(|_| dtype))
}

impl Args {
    pub(crate) fn run(self) -> Result {
        if self.max_shard_size.is_some() && !self.output.is_folder() {
            return Err(Failure::usage("--max-shard-size needs --to hf"));
        }
        self.output.check()?;
        let input = self.input.open(self.output.bar("converting"))?;
        let options = ConvertOptions::default()
            .with_only(self.only.globs)
            .with_root(self.root)
            .with_dtype(self.dtype)
            .with_max_shard_bytes(self.max_shard_size);
        self.output.report(&self.output.store(input, options)?);
        Ok(())
    }
}
