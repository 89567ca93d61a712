//! `tensorwire shard`

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use tensorwire_convert::counted;
use tensorwire_mesh::{MeshShape, Placement};
use tensorwire_store::SaveOptions;

use crate::args::{CompressArgs, InputArgs, STANDARD_STREAM};
use crate::failure::{Failure, Result};
use crate::progress::Bar;
use crate::show::{escaped, note};

const EXAMPLES: &str = "\
Examples:
  tensorwire shard model.safetensors ckpt --mesh dp=2,tp=3 \\
      --place '*.down_proj.*=replicate,shard:1' --place '*_proj.*=replicate,shard:0'
  tensorwire shard ckpt ckpt --mesh tp=4 --place '*=shard:0'
  tensorwire convert ckpt model.safetensors";

/// Write a sharded checkpoint, or reshard one
///
/// DIR gets one file for each rank of the mesh, and a manifest. A checkpoint that is already there,
/// which may be IN, is replaced only by a complete new one. Replicated data is stored once.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    input: InputArgs,
    /// The checkpoint's folder, which is created if need be
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The ranks' mesh, such as dp=2,tp=3
    #[arg(long, value_name = "MESH")]
    mesh: MeshShape,
    /// For the tensors whose whole name matches, replicate or shard:AXIS for each dimension of the
    /// mesh. May be repeated: the first match wins, and the rest is replicated
    #[arg(long, value_name = "GLOB=PLACEMENT,...", value_parser = place)]
    place: Vec<(String, Vec<Placement>)>,
    #[command(flatten)]
    compress: CompressArgs,
}

impl Args {
    pub(crate) fn run(self) -> Result {
        let Self { input, folder, mesh, place, compress } = self;
        if folder == *STANDARD_STREAM {
            return Err(Failure::usage(
                "a checkpoint is a folder, and cannot go to standard output",
            ));
        }
        if let Some((glob, given)) = place.iter().find(|(_, all)| all.len() != mesh.dims().len()) {
            let given = counted(given.len() as u64, "placement");
            let failure =
                Failure::usage(format!("--place '{glob}' has {given} for the mesh {mesh}"));
            return Err(failure.with_hint("give replicate or shard:AXIS for each mesh dimension"));
        }
        let input = input.open(Bar::new("sharding"))?;
        let options = SaveOptions::default().with_compression(compress.choice());
        let totals = tensorwire_convert::shard(input, &folder, &mesh, &place, options)?;
        if io::stderr().is_terminal() {
            let ranks = counted(mesh.size() as u64, "rank");
            note!("wrote {} for {ranks}: {totals}", escaped(folder.display()));
        }
        Ok(())
    }
}

fn place(text: &str) -> Result<(String, Vec<Placement>), String> {
    // A name may hold `=`, and a placement cannot.
    let (glob, placements) = text.rsplit_once('=').ok_or("expected GLOB=PLACEMENT,...")?;
    Ok((glob.into(), Placement::parse_list(placements).map_err(|error| error.to_string())?))
}
