//! `shard`: writes any input as a sharded checkpoint, holding one tensor at a time.
//!
//! A first pass over the heads finds every fault in the placements before anything is written.

use std::path::{self, Path};

use tensorwire_checkpoint::PER_RANK;
use tensorwire_codec::{Flat, Head, Layout, Outline, TensorSpec, Value};
use tensorwire_mesh::{DistArray, MeshShape, Placement};
use tensorwire_store::{Place, SaveOptions, Writer};

use crate::error::error;
use crate::input::Access;
use crate::limits::check_item_bytes;
use crate::pump::Tally;
use crate::select::{Glob, LIST_NAMES};
use crate::walk::Walk;
use crate::{Input, Result, Source, Totals, read_tensor};

/// Each rank gets a file.
const MAX_RANKS: usize = 1 << 16;
const REPLICATE_IT: &str = "give it an earlier --place that only replicates";

/// Writes `input` to `folder` as the ranks of `mesh` would have saved it. A tensor is placed as the
/// first of `places` whose glob matches its name says, or else replicated. The folder's previous
/// checkpoint, which may be the input, stands until the new one is complete.
pub fn shard(
    mut input: Input,
    folder: impl AsRef<Path>,
    mesh: &MeshShape,
    places: &[(String, Vec<Placement>)],
    options: SaveOptions,
) -> Result<Totals> {
    let folder = folder.as_ref();
    if mesh.size() > MAX_RANKS {
        return Err(error!(OverLimit, "the mesh {mesh} is over the limit of {MAX_RANKS} ranks"));
    }
    if let Place::Local(folder) = Place::of(folder)? {
        let absolute = path::absolute(&folder)?;
        input.spool_in(absolute.ancestors().find(|path| path.is_dir()).unwrap_or(&folder));
    }
    input.spool_pipe()?;
    let totals = Placer::new(mesh, places).survey(&mut input.survey()?)?;

    let (mut walk, mut placer) = (input.open(Access::Settled)?, Placer::new(mesh, places));
    let options = options.with_preamble(walk.preamble().clone());
    let mut writer = Writer::create(folder, mesh.size(), &options)?;
    while let Some(flat) = walk.next_head()? {
        let Flat::Head(head) = &flat else {
            writer.write_flat(&flat)?;
            continue;
        };
        match (head.as_spec(), placer.place(&mut walk, head)?) {
            (None, _) => writer.write_flat(&flat)?,
            (Some(spec), None) => {
                writer.write_flat(&Flat::Item(head.with_body(read_tensor(&mut walk, spec)?)))?;
            }
            (Some(spec), Some(array)) => {
                let mut tensor = read_tensor(&mut walk, spec)?;
                if !spec.is_plain() {
                    let dense = tensor.to_dense(&walk.context().limits);
                    tensor = dense.map_err(|error| error.with_path(walk.path()))?;
                }
                writer.write_sharded(&head.with_body(tensor), &array)?;
            }
        }
    }
    // Some systems cannot remove the previous checkpoint's files while they are open.
    drop(walk);
    writer.finish()?;
    Ok(totals)
}

/// Finds the layout of each head of one pass.
struct Placer<'a> {
    mesh: &'a MeshShape,
    places: Vec<(Glob, &'a [Placement])>,
    /// The depth of the last partition, overlay or per-rank map, whose members are never placed.
    closed_below: Option<usize>,
}

impl<'a> Placer<'a> {
    fn new(mesh: &'a MeshShape, places: &'a [(String, Vec<Placement>)]) -> Self {
        let places = places.iter().map(|(glob, placements)| (Glob::new(glob), &placements[..]));
        Self { mesh, places: places.collect(), closed_below: None }
    }

    fn survey(mut self, walk: &mut Walk) -> Result<Totals> {
        let mut tally = Tally::default();
        while let Some(flat) = walk.next_head()? {
            if let Flat::Head(head) = flat {
                tally.count(&head, walk.depth());
                // A small deflated archive can declare a tensor of any size, which is held whole.
                let bytes = head.as_spec().map_or(0, TensorSpec::byte_len);
                check_item_bytes(&walk.context().limits, "the tensor", bytes)
                    .map_err(|error| error.with_path(walk.path()))?;
                self.place(walk, &head)?;
            }
        }
        match self.places.iter().find(|(glob, _)| !glob.matched) {
            Some((Glob { text, .. }, _)) => {
                Err(error!(NotFound, "--place '{text}' matches no tensor").with_hint(LIST_NAMES))
            }
            None => Ok(tally.totals),
        }
    }

    /// The layout of the walk's last `head`, if that is a tensor that is to be cut.
    fn place(&mut self, walk: &mut Walk, head: &Head) -> Result<Option<DistArray>> {
        if self.closed_below.is_some_and(|depth| walk.depth() > depth) {
            return Ok(None);
        }
        let is_per_rank = head.attributes().get(PER_RANK) == Some(&Value::Bool(true));
        self.closed_below = (is_per_rank || head.whole_spec().is_some()).then(|| walk.depth());
        let Some(spec) = head.whole_spec() else { return Ok(None) };
        let (name, mut first) = (walk.path_to_name()?.name(), None);
        for (glob, placements) in &mut self.places {
            if glob.takes(&name, false) {
                (glob.matched, first) = (true, first.or(Some(*placements)));
            }
        }
        let cuts = |all: &&[_]| all.iter().any(|&placement| placement != Placement::Replicate);
        let Some(placements) = first.filter(cuts) else { return Ok(None) };
        let array = match head.body() {
            Outline::Composite(rule, _) => Err(format!("it is stored as one {}", rule.name())),
            _ if !can_cut(spec) => {
                Err("only dense, unquantized tensors of whole bytes can be".into())
            }
            _ => DistArray::new(spec.shape(), self.mesh, placements).map_err(|e| e.to_string()),
        };
        array.map(Some).map_err(|cause| {
            let error = error!(Unsupported, "{spec} cannot be sharded: {cause}");
            error.with_path(walk.path()).with_hint(REPLICATE_IT)
        })
    }
}

fn can_cut(spec: &TensorSpec) -> bool {
    matches!(spec.layout(), Layout::RowMajor | Layout::ColumnMajor | Layout::Strided { .. })
        && spec.quantization().is_none()
        && spec.dtype().bits().is_multiple_of(8)
}
