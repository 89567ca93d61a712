//! Who holds what, and who sends what to whom. Everything here is arithmetic that each rank does
//! alone: the caller moves the bytes.
//!
//! Ranks are `usize` and element coordinates are `u64`. Both are row-major, last dimension fastest.
//!
//! | To | Use |
//! |---|---|
//! | name and slice a set of ranks | [`MeshShape`], [`Mesh`] |
//! | find neighbours | [`Cart`], [`Graph`], [`DistGraph`], [`dims_create`] |
//! | say which rank holds which elements | [`DistArray`], [`Placement`], [`Region`], [`Span`] |
//! | reshard, or assign one view to another | [`Plan`] |
//! | fill ghost cells | [`Halo`] |
//! | exchange messages that only their senders know of | [`TableDraft`], [`ExchangeTable`] |
//!
//! ```
//! use tensorwire_mesh::{DistArray, MeshShape, Placement, Plan};
//!
//! let trainers: MeshShape = "dp=2,tp=2".parse()?;
//! let workers = "tp=3".parse::<MeshShape>()?.with_first_rank(4)?;
//! let source = DistArray::new(&[6, 8], &trainers, &Placement::parse_list("replicate,shard:1")?)?;
//! let destination = DistArray::new(&[6, 8], &workers, &[Placement::Shard(0)])?;
//!
//! // Rank 5 needs rows 2 and 3, and gets them as two halves.
//! let transfers = Plan::new(&source, &destination)?.for_rank(5);
//! let pieces: Vec<_> = transfers.receives().iter().map(|t| t.region().to_string()).collect();
//! assert_eq!(pieces, ["[2:4, 0:4]", "[2:4, 4:8]"]);
//! # Ok::<(), tensorwire_mesh::Error>(())
//! ```

#![forbid(unsafe_code)]

mod array;
mod error;
mod mesh;
mod plan;
mod region;
mod shape;
mod span;
mod table;
mod topology;

pub use array::{DistArray, Part, Placement};
pub use error::{Error, ErrorKind, Result};
pub use mesh::{Mesh, NodeMesh};
pub use plan::{Halo, Plan, Transfer, Transfers, map_ranks};
pub use region::Region;
pub use shape::MeshShape;
pub use span::Span;
pub use table::{ExchangeTable, Message, Packing, TableDraft, TableEntry};
pub use topology::{
    Adjacency, Cart, DistGraph, EdgeList, Graph, Neighborhood, SendSlot, SubCart, Topology,
    dims_create,
};

#[cfg(doctest)]
#[doc = include_str!("../../docs/mesh.md")]
struct Manual;
