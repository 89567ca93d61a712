//! What stands in the manifest for an item that is stored in the shard files: a tensor of its type
//! and shape, in an extension layout whose one buffer says where.

use tensorwire_blocking_driver::{
    Buffer, Composite, DType, Head, Item, Layout, Outline, Rule, Tensor, TensorSpec,
};
use tensorwire_mesh::Region;

use super::folder::stored;
use crate::Result;
use crate::error::error;

const PIECES: &str = "tensorwire.pieces";
const WHOLE: &str = "tensorwire.whole";

/// A top-level item of one rank's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Spot {
    pub(super) rank: usize,
    pub(super) position: usize,
}

/// A box of a tensor, stored row-major.
#[derive(Clone, Debug)]
pub(super) struct StoredBox {
    pub(super) spot: Spot,
    pub(super) region: Region,
}

#[derive(Debug)]
pub(super) enum Stub {
    Pieces(Vec<StoredBox>),
    Whole(Spot),
}

/// Whether a tensor of `spec` can be stored in pieces.
pub(super) fn can_cut(spec: &TensorSpec) -> bool {
    spec.is_plain() && spec.dtype().bits().is_multiple_of(8)
}

/// The type and shape that a stub shows for the item of `head`.
pub(super) fn shown_spec(head: &Head) -> Result<TensorSpec> {
    let spec = match head.body() {
        Outline::Composite(rule, _) => rule.spec(),
        _ => head.as_spec(),
    };
    let (dtype, shape) = spec.map_or((&DType::UInt8, &[0][..]), |s| (s.dtype(), s.shape()));
    Ok(TensorSpec::new(dtype.clone(), shape)?)
}

impl Stub {
    /// Whether every spot is of this `rank`.
    pub(super) fn lies_with(&self, rank: usize) -> bool {
        match self {
            Self::Whole(spot) => spot.rank == rank,
            Self::Pieces(pieces) => pieces.iter().all(|piece| piece.spot.rank == rank),
        }
    }

    pub(super) fn encode(&self, spec: &TensorSpec) -> Result<Tensor> {
        let row = |spot: Spot| vec![spot.rank as u64, spot.position as u64];
        let (name, table) = match self {
            Self::Whole(spot) => (WHOLE, row(*spot)),
            Self::Pieces(pieces) => {
                let rows =
                    pieces.iter().map(|p| [row(p.spot), p.region.offset(), p.region.shape()]);
                (PIECES, rows.flatten().flatten().collect())
            }
        };
        extension(spec, name, &to_bytes(table))
    }

    /// The stub, and the type and shape that it shows. Its boxes are not checked against them.
    pub(super) fn decode(tensor: &Tensor) -> Result<(Self, TensorSpec)> {
        let malformed = || error!(Damaged, "a malformed stub");
        let Layout::Extension { name, parameters, .. } = tensor.spec().layout() else {
            return Err(malformed());
        };
        let spec = TensorSpec::new(tensor.dtype().clone(), tensor.shape())?;
        let (table, rank) = (from_bytes(tensor.values()), spec.shape().len());
        let index = |number: u64| usize::try_from(number).unwrap_or(usize::MAX);
        let spot = |row: &[u64]| Spot { rank: index(row[0]), position: index(row[1]) };
        let piece = |row: &[u64]| {
            let region = Region::new(&row[2..][..rank], &row[2 + rank..]).ok();
            let region = region.filter(|region| !region.is_empty()).ok_or_else(malformed)?;
            Ok(StoredBox { spot: spot(row), region })
        };
        let (len, width) = (tensor.values().len(), 2 + 2 * rank);
        let stub = match name.as_str() {
            _ if !parameters.is_empty() || tensor.buffers().len() != 1 => return Err(malformed()),
            WHOLE if len == 16 => Self::Whole(spot(&table)),
            PIECES if len.is_multiple_of(8 * width) && can_cut(&spec) => {
                Self::Pieces(table.chunks(width).map(piece).collect::<Result<_>>()?)
            }
            _ => return Err(malformed()),
        };
        Ok((stub, spec))
    }
}

/// Checks that `regions` cover a tensor exactly once, by making them the members of a partition.
pub(super) fn check_cover<'a>(
    spec: &TensorSpec,
    regions: impl Iterator<Item = &'a Region>,
) -> Result<()> {
    let member = |region: &Region| {
        let spec = TensorSpec::new(spec.dtype().clone(), region.shape()).map_err(stored)?;
        Ok(Item::new(extension(&spec, PIECES, &[])?).with_origin(region.offset()))
    };
    let members = regions.map(member).collect::<Result<Vec<_>>>()?;
    Composite::new(Rule::Partition(spec.clone()), members).map(drop).map_err(stored)
}

fn extension(spec: &TensorSpec, name: &str, buffer: &[u8]) -> Result<Tensor> {
    let buffer_lens = vec![buffer.len() as u64];
    let layout = Layout::Extension { name: name.into(), parameters: Vec::new(), buffer_lens };
    Ok(Tensor::new(spec.clone().with_layout(layout)?, [Buffer::copy_from(buffer)?])?)
}

pub(super) fn to_bytes(numbers: impl IntoIterator<Item = u64>) -> Vec<u8> {
    numbers.into_iter().flat_map(u64::to_le_bytes).collect()
}

pub(super) fn from_bytes(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}
