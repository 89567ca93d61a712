//! Graphs that every rank gives whole, in MPI's compressed form.

use super::{Adjacency, DistGraph, Neighborhood, Topology};
use crate::error::{Result, check_rank, error};

/// A directed graph of ranks, as made by `MPI_Graph_create`. Order, repeats and self-loops are kept.
///
/// In a neighbour exchange a rank sends to its neighbours and receives from those that list it: in
/// the order of its own list if they are the same ranks, as MPI requires, and otherwise by rank.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Graph(DistGraph);

impl Graph {
    /// `index[r]` is the running total of degrees up to and including rank `r`, and `edges` is the
    /// ranks' neighbour lists, joined.
    pub fn new(index: &[usize], edges: &[usize]) -> Result<Self> {
        if !index.is_sorted() || index.last().copied().unwrap_or(0) != edges.len() {
            let count = edges.len();
            return Err(error!(Mismatch, "a graph's index must rise to its {count} edges"));
        }
        let starts = std::iter::once(&0).chain(index);
        let lists: Vec<_> = starts.zip(index).map(|(&start, &end)| &edges[start..end]).collect();
        let mut sources = vec![Vec::new(); index.len()];
        for (rank, &list) in lists.iter().enumerate() {
            for &neighbor in list {
                check_rank(neighbor, index.len())?;
                sources[neighbor].push(rank);
            }
        }
        let ranks = lists.into_iter().zip(sources).map(|(list, sources)| {
            let mut sorted = list.to_vec();
            sorted.sort_unstable();
            Adjacency::new(if sorted == sources { list } else { &sources }, list)
        });
        DistGraph::adjacent(ranks.collect()).map(Self)
    }

    /// The neighbours that `rank` lists.
    pub fn neighbors(&self, rank: usize) -> Result<&[usize]> {
        Ok(self.0.neighbors(rank)?.destinations())
    }
}

impl Topology for Graph {
    fn size(&self) -> usize {
        self.0.size()
    }

    fn neighborhood(&self, rank: usize) -> Result<Neighborhood> {
        self.0.neighborhood(rank)
    }
}
