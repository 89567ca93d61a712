//! Where a tensor's elements lie in its buffers.

use super::tensor::{Extent, element_count};
use crate::error::error;
use crate::strided::view::reach;
use crate::{DType, Result};

/// Where a tensor's elements lie in its buffers.
///
/// A tensor's buffers are, in order: the layout's index buffers, the quantization's scales and
/// zero points, and the values. Whoever streams it thus knows all else before the values arrive.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// Dense, with the last axis fastest.
    RowMajor,
    /// Dense, with the first axis fastest.
    ColumnMajor,
    /// Element `i` is value `offset + Σ i[k]·strides[k]`. Strides may be zero or negative.
    Strided {
        /// The step along each axis, in elements.
        strides: Vec<i64>,
        /// Where the first element is, in elements.
        offset: u64,
        /// How many values are stored.
        stored: u64,
    },
    /// Sparse, by coordinates. The index buffer is `[sparse_rank, entries]`, row-major, and the
    /// values are `[entries, shape[sparse_rank..]]`. Entries come in any order, and repeats add up.
    Coo {
        /// The type of the coordinates.
        index_type: IndexType,
        /// How many entries are stored.
        entries: u64,
        /// How many leading axes the coordinates address; usually all.
        sparse_rank: usize,
    },
    /// A sparse matrix by rows. The index buffers are `rows + 1` pointers, then each entry's column.
    Csr {
        /// The type of the pointers and columns.
        index_type: IndexType,
        /// How many entries are stored.
        entries: u64,
    },
    /// A sparse matrix by columns. The index buffers are `columns + 1` pointers, then each entry's row.
    Csc {
        /// The type of the pointers and rows.
        index_type: IndexType,
        /// How many entries are stored.
        entries: u64,
    },
    /// A KV cache. Axis 0 runs over the tokens of one sequence after another, and each sequence
    /// starts on a page of its own. The index buffers are each sequence's length, then the block
    /// table: each sequence's pages in turn. The values are `[pages, page_len, shape[1..]]`.
    Paged {
        /// The type of the lengths and the block table.
        index_type: IndexType,
        /// Tokens in a page.
        page_len: u64,
        /// How many pages are stored.
        pages: u64,
        /// How many sequences there are.
        sequences: u64,
        /// Entries in the block table.
        table_len: u64,
    },
    /// A layout that the format does not know. Its buffers take the place of the values.
    Extension {
        /// Who defines the layout, such as `hurray`.
        name: String,
        /// Whatever its reader needs.
        parameters: Vec<u8>,
        /// The length of each of its buffers, of which there are at most 255.
        buffer_lens: Vec<u64>,
    },
}

/// The integer type of a layout's index buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum IndexType {
    /// `int32`.
    Int32,
    /// `int64`.
    Int64,
    /// `uint32`.
    UInt32,
    /// `uint64`.
    UInt64,
}

impl IndexType {
    /// The same type as an element type.
    pub fn dtype(self) -> DType {
        match self {
            Self::Int32 => DType::Int32,
            Self::Int64 => DType::Int64,
            Self::UInt32 => DType::UInt32,
            Self::UInt64 => DType::UInt64,
        }
    }

    /// The index type that equals `dtype`, if there is one.
    pub fn from_dtype(dtype: &DType) -> Option<Self> {
        [Self::Int32, Self::Int64, Self::UInt32, Self::UInt64]
            .into_iter()
            .find(|t| t.dtype() == *dtype)
    }

    /// The bytes in one index.
    pub(crate) fn width(self) -> usize {
        match self {
            Self::Int32 | Self::UInt32 => 4,
            Self::Int64 | Self::UInt64 => 8,
        }
    }

    /// The index in `bytes`, which are `width()` long.
    #[inline]
    pub(crate) fn read(self, bytes: &[u8]) -> i128 {
        const WIDTH: &str = "one index's bytes";
        match self {
            Self::Int32 => i32::from_le_bytes(bytes.try_into().expect(WIDTH)).into(),
            Self::Int64 => i64::from_le_bytes(bytes.try_into().expect(WIDTH)).into(),
            Self::UInt32 => u32::from_le_bytes(bytes.try_into().expect(WIDTH)).into(),
            Self::UInt64 => u64::from_le_bytes(bytes.try_into().expect(WIDTH)).into(),
        }
    }
}

impl Layout {
    /// The layout's name in the spec, such as `row-major`, or an extension's own name.
    pub fn name(&self) -> &str {
        match self {
            Self::RowMajor => "row-major",
            Self::ColumnMajor => "column-major",
            Self::Strided { .. } => "strided",
            Self::Coo { .. } => "coo",
            Self::Csr { .. } => "csr",
            Self::Csc { .. } => "csc",
            Self::Paged { .. } => "paged",
            Self::Extension { name, .. } => name,
        }
    }

    /// Checks the layout against `shape`, and sizes its index buffers and its value buffers.
    pub(super) fn extents(&self, dtype: &DType, shape: &[u64]) -> Result<[Vec<Extent>; 2]> {
        let rank = shape.len();
        let indices = |index_type: IndexType, dims: &[u64]| Extent::of(&index_type.dtype(), dims);
        let values = |front: &[u64], rest: &[u64]| Extent::of(dtype, &[front, rest].concat());
        let (indices, values) = match *self {
            Self::RowMajor | Self::ColumnMajor => (vec![], values(&[], shape)?),
            Self::Strided { ref strides, offset, stored } => {
                check_strides(shape, strides, offset, stored)?;
                (vec![], values(&[stored], &[])?)
            }
            Self::Coo { index_type, entries, sparse_rank } => {
                let dense = shape.get(sparse_rank..).ok_or_else(|| {
                    error!(Invalid, "a tensor of rank {rank} cannot have {sparse_rank} sparse axes")
                })?;
                (
                    vec![indices(index_type, &[sparse_rank as u64, entries])?],
                    values(&[entries], dense)?,
                )
            }
            Self::Csr { index_type, entries } | Self::Csc { index_type, entries } => {
                let &[rows, columns] = shape else {
                    return Err(error!(Invalid, "a {} tensor has rank 2, not {rank}", self.name()));
                };
                let major = if matches!(self, Self::Csr { .. }) { rows } else { columns };
                let buffers =
                    vec![indices(index_type, &[major + 1])?, indices(index_type, &[entries])?];
                (buffers, values(&[entries], &[])?)
            }
            Self::Paged { index_type, page_len, pages, sequences, table_len } => {
                if rank == 0 || page_len == 0 {
                    return Err(error!(
                        Invalid,
                        "a paged tensor needs a token axis and pages that hold tokens"
                    ));
                }
                if sequences == 0 && (shape[0], table_len) != (0, 0) {
                    return Err(error!(
                        Invalid,
                        "a paged tensor without sequences has tokens or a block table"
                    ));
                }
                let buffers =
                    vec![indices(index_type, &[sequences])?, indices(index_type, &[table_len])?];
                (buffers, values(&[pages, page_len], &shape[1..])?)
            }
            Self::Extension { ref name, ref buffer_lens, .. } => {
                if name.is_empty() || buffer_lens.len() > 255 {
                    return Err(error!(
                        Invalid,
                        "an extension layout needs a name and at most 255 buffers"
                    ));
                }
                let opaque = buffer_lens.iter().map(|&len| Extent::of(&DType::UInt8, &[len]));
                return Ok([vec![], opaque.collect::<Result<_>>()?]);
            }
        };
        Ok([indices, vec![values]])
    }
}

fn check_strides(shape: &[u64], strides: &[i64], offset: u64, stored: u64) -> Result<()> {
    if strides.len() != shape.len() {
        return Err(error!(Invalid, "{} strides do not fit the shape {shape:?}", strides.len()));
    }
    if element_count(shape)? == 0 {
        return Ok(());
    }
    let (lowest, highest) = reach(shape, strides, offset);
    if lowest < 0 || highest >= i128::from(stored) {
        return Err(error!(
            Invalid,
            "strides {strides:?} are out of bounds: they reach values {lowest} to {highest} of {stored}"
        ));
    }
    Ok(())
}
