//! `tensorwire plan`

use std::collections::BTreeMap;
use std::io::{self, Write};

use indicatif::HumanCount;
use serde_json::json;
use tensorwire_blocking_driver::DType;
use tensorwire_convert::{Traffic, counted, size};
use tensorwire_mesh::{DistArray, MeshShape, Placement, Plan, Region};

use crate::failure::{Failure, Result};
use crate::show::to_stdout;

/// The whole job's transfers are listed, which no rank ever needs to do.
const MAX_TRANSFERS: usize = 1 << 20;

const EXAMPLES: &str = "\
Examples:
  tensorwire plan --shape 10,7 --from-mesh a=2,b=2 --from shard:0,shard:1 --to-mesh c=3 --to shard:0
  tensorwire plan --shape 4096,4096 --dtype bfloat16 \\
      --from-mesh dp=2,tp=4 --from replicate,shard:0 --to-mesh tp=2 --to shard:1";

/// Show who sends what to whom when a tensor moves between two meshes
///
/// The two meshes are separate ranks, each counted from 0. Nothing is sent.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The tensor's shape
    #[arg(long, value_name = "N,...", value_delimiter = ',', required = true)]
    shape: Vec<u64>,
    /// The senders' mesh, such as dp=2,tp=4
    #[arg(long, value_name = "MESH")]
    from_mesh: MeshShape,
    /// For each dimension of the senders' mesh, replicate or shard:AXIS
    #[arg(long, value_name = "PLACEMENT,...", value_delimiter = ',', required = true)]
    from: Vec<Placement>,
    /// The receivers' mesh
    #[arg(long, value_name = "MESH")]
    to_mesh: MeshShape,
    /// For each dimension of the receivers' mesh, replicate or shard:AXIS
    #[arg(long, value_name = "PLACEMENT,...", value_delimiter = ',', required = true)]
    to: Vec<Placement>,
    /// The element type, for the byte counts
    #[arg(long, default_value = "float32")]
    dtype: DType,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The boxes that go from one rank to another, with each rank counted in its own mesh.
type Pairs = BTreeMap<(usize, usize), Vec<Region>>;

impl Args {
    pub(crate) fn run(self) -> Result {
        let wrong = |flags| move |error| Failure::usage(format!("{flags}: {error}"));
        let source = DistArray::new(&self.shape, &self.from_mesh, &self.from)
            .map_err(wrong("--shape, --from-mesh and --from"))?;
        let destination = (self.to_mesh.with_first_rank(self.from_mesh.size()))
            .and_then(|mesh| DistArray::new(&self.shape, &mesh, &self.to))
            .map_err(wrong("--shape, --to-mesh and --to"))?;
        let plan = Plan::new(&source, &destination).map_err(Failure::new)?;
        let pairs = self.pairs(&plan)?;
        Ok(to_stdout(|out| {
            if self.json { print_json(out, &pairs) } else { self.print_table(out, &plan, &pairs) }
        })?)
    }

    fn pairs(&self, plan: &Plan) -> Result<Pairs> {
        let (senders, receivers) = (self.from_mesh.size(), self.to_mesh.size());
        let too_many = |what| {
            Failure::new(format!("the plan is over the limit of {MAX_TRANSFERS} {what} to list"))
                .with_hint("smaller meshes show the same pattern")
        };
        if senders.max(receivers) > MAX_TRANSFERS {
            return Err(too_many("ranks"));
        }
        let mut pairs = Pairs::new();
        for receiver in 0..receivers {
            for transfer in plan.for_rank(senders + receiver).receives() {
                let regions = pairs.entry((transfer.sender(), receiver)).or_default();
                regions.push(transfer.region().clone());
            }
            if pairs.len() > MAX_TRANSFERS {
                return Err(too_many("transfers"));
            }
        }
        Ok(pairs)
    }

    fn print_table(&self, out: &mut dyn Write, plan: &Plan, pairs: &Pairs) -> io::Result<()> {
        let bytes = |elements: u128| elements.saturating_mul(self.dtype.bits().into()).div_ceil(8);
        let mut rows = vec![["from", "to", "elements", "bytes"].map(String::from)];
        let (mut total, mut traffic) =
            (0, Traffic::new(self.from_mesh.size(), self.to_mesh.size()));
        for ((from, to), regions) in pairs {
            let sent: u128 = regions.iter().map(|region| bytes(region.len().into())).sum();
            let boxes = Vec::from_iter(regions.iter().map(Region::to_string)).join(" ");
            rows.push([from.to_string(), to.to_string(), boxes, grouped(sent)]);
            traffic.add(*from, *to, sent.try_into().unwrap_or(u64::MAX));
            total += sent;
        }
        print_rows(out, &rows)?;
        write!(out, "\n{traffic}")?;

        let (pairs, naive) = (pairs.len() as u64, bytes(plan.gather_broadcast_elements()));
        writeln!(
            out,
            "\ntotal: {} of {} in {}",
            amount(total),
            self.dtype,
            counted(pairs, "pair")
        )?;
        write!(out, "gather-and-broadcast: {}", amount(naive))?;
        if total > 0 {
            write!(out, ", {:.1} times as much", naive as f64 / total as f64)?;
        }
        writeln!(out)
    }
}

fn print_rows(out: &mut dyn Write, rows: &[[String; 4]]) -> io::Result<()> {
    // A wider cell overflows its column, so that one long list of boxes does not pad every row.
    const MAX_WIDTH: usize = 80;
    let [a, b, c, d] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].len()).fold(0, usize::max).min(MAX_WIDTH)
    });
    rows.iter().try_for_each(|[from, to, boxes, bytes]| {
        writeln!(out, "{from:>a$}  {to:>b$}  {boxes:c$}  {bytes:>d$}")
    })
}

fn print_json(out: &mut dyn Write, pairs: &Pairs) -> io::Result<()> {
    // One transfer at a time: as JSON values, a million would take a gigabyte.
    let mut separator = "";
    write!(out, r#"{{"transfers":["#)?;
    for ((from, to), regions) in pairs {
        for region in regions {
            let (offset, shape) = (region.offset(), region.shape());
            let transfer = json!({"from": from, "to": to, "offset": offset, "shape": shape});
            write!(out, "{}{transfer}", std::mem::replace(&mut separator, ","))?;
        }
    }
    writeln!(out, "]}}")
}

fn grouped(count: u128) -> String {
    u64::try_from(count).map_or_else(|_| count.to_string(), |count| HumanCount(count).to_string())
}

fn amount(bytes: u128) -> String {
    match u64::try_from(bytes) {
        Ok(large @ 1024..) => format!("{} bytes ({})", grouped(bytes), size(large)),
        _ => format!("{} bytes", grouped(bytes)),
    }
}
