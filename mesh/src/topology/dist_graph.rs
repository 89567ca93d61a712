//! Graphs that ranks declare in pieces. The caller gathers the pieces, so that every rank checks
//! them all and a fault is an error on each.

use super::{Neighborhood, SendSlot, Topology};
use crate::error::{Result, check_count, check_rank, error};

/// A directed multigraph of ranks, weighted or not.
///
/// In a neighbour exchange, repeated edges between two ranks pair up in the order that each lists.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DistGraph {
    ranks: Vec<Adjacency>,
    /// For each rank and each of its sources, the sender's slot.
    send_slots: Vec<Vec<usize>>,
}

/// One rank's own edges.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Adjacency {
    sources: Vec<usize>,
    destinations: Vec<usize>,
    weights: Option<(Vec<i64>, Vec<i64>)>,
}

/// Edges that one rank declares, between any ranks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct EdgeList {
    sources: Vec<usize>,
    degrees: Vec<usize>,
    destinations: Vec<usize>,
    weights: Option<Vec<i64>>,
}

impl DistGraph {
    /// From each rank's own edges, as in `MPI_Dist_graph_create_adjacent`. Order is kept, and both
    /// ends must list each edge.
    pub fn adjacent(ranks: Vec<Adjacency>) -> Result<Self> {
        is_weighted(ranks.iter().map(|rank| rank.weights.is_some()))?;
        for rank in &ranks {
            check_edges(&rank.sources, rank.source_weights(), ranks.len())?;
            check_edges(&rank.destinations, rank.destination_weights(), ranks.len())?;
        }
        // Every edge as each end lists it: ((sender, receiver), slot).
        let (mut outgoing, mut incoming) = (Vec::new(), Vec::new());
        for (rank, own) in ranks.iter().enumerate() {
            outgoing.extend(own.destinations.iter().map(|&to| (rank, to)).zip(0usize..));
            incoming.extend(own.sources.iter().map(|&from| (from, rank)).zip(0usize..));
        }
        outgoing.sort_unstable();
        incoming.sort_unstable();
        let mut send_slots: Vec<_> = ranks.iter().map(|own| vec![0; own.sources.len()]).collect();
        for index in 0..outgoing.len().max(incoming.len()) {
            match (outgoing.get(index), incoming.get(index)) {
                (Some(&(a, sent)), Some(&(b, slot))) if a == b => send_slots[a.1][slot] = sent,
                (a, b) => {
                    let ((from, to), _) = a.into_iter().chain(b).min().expect("one list is longer");
                    return Err(error!(UnmatchedEdge, "only one end lists edge {from} -> {to}"));
                }
            }
        }
        Ok(Self { ranks, send_slots })
    }

    /// From the edges that each rank declares, as in `MPI_Dist_graph_create`. A rank's edges come
    /// out sorted by (rank, weight).
    pub fn general(lists: &[EdgeList]) -> Result<Self> {
        let weighted = is_weighted(lists.iter().map(|list| list.weights.is_some()))?;
        let mut edges = Vec::new();
        for list in lists {
            check_edges(&list.sources, None, lists.len())?;
            check_edges(&list.destinations, list.weights.as_deref(), lists.len())?;
            check_count("degrees", list.degrees.len(), list.sources.len())?;
            let total = list.degrees.iter().fold(0usize, |sum, &d| sum.saturating_add(d));
            check_count("destinations", list.destinations.len(), total)?;
            let sources = list.sources.iter().zip(&list.degrees);
            let sources = sources.flat_map(|(&source, &n)| std::iter::repeat_n(source, n));
            let weights = list.weights.iter().flatten().copied().chain(std::iter::repeat(0));
            edges.extend(sources.zip(list.destinations.iter().copied()).zip(weights));
        }
        edges.sort_unstable();
        let none = Adjacency { weights: weighted.then(Default::default), ..Adjacency::default() };
        let mut ranks = vec![none; lists.len()];
        for ((from, to), weight) in edges {
            ranks[from].destinations.push(to);
            ranks[to].sources.push(from);
            if weighted {
                ranks[from].weights.get_or_insert_default().1.push(weight);
                ranks[to].weights.get_or_insert_default().0.push(weight);
            }
        }
        Self::adjacent(ranks)
    }

    /// The edges of `rank`.
    pub fn neighbors(&self, rank: usize) -> Result<&Adjacency> {
        check_rank(rank, self.ranks.len())?;
        Ok(&self.ranks[rank])
    }
}

impl Topology for DistGraph {
    fn size(&self) -> usize {
        self.ranks.len()
    }

    fn neighborhood(&self, rank: usize) -> Result<Neighborhood> {
        let own = self.neighbors(rank)?;
        let sources = own.sources.iter().zip(&self.send_slots[rank]);
        Ok(Neighborhood {
            sources: sources.map(|(&rank, &slot)| Some(SendSlot { rank, slot })).collect(),
            destinations: own.destinations.iter().copied().map(Some).collect(),
        })
    }
}

impl Adjacency {
    /// The ranks that one rank receives from and sends to.
    pub fn new(sources: &[usize], destinations: &[usize]) -> Self {
        Self { sources: sources.to_vec(), destinations: destinations.to_vec(), weights: None }
    }

    /// Gives each edge a weight of at least 0. Either all ranks give weights or none does.
    #[must_use]
    pub fn with_weights(self, sources: &[i64], destinations: &[i64]) -> Self {
        Self { weights: Some((sources.to_vec(), destinations.to_vec())), ..self }
    }

    /// The far end of each in-edge.
    pub fn sources(&self) -> &[usize] {
        &self.sources
    }

    /// The far end of each out-edge.
    pub fn destinations(&self) -> &[usize] {
        &self.destinations
    }

    /// The weight of each in-edge, in a weighted graph.
    pub fn source_weights(&self) -> Option<&[i64]> {
        self.weights.as_ref().map(|(sources, _)| &sources[..])
    }

    /// The weight of each out-edge, in a weighted graph.
    pub fn destination_weights(&self) -> Option<&[i64]> {
        self.weights.as_ref().map(|(_, destinations)| &destinations[..])
    }
}

impl EdgeList {
    /// Edges from each `sources[i]` to the next `degrees[i]` entries of `destinations`.
    pub fn new(sources: &[usize], degrees: &[usize], destinations: &[usize]) -> Self {
        let (sources, degrees) = (sources.to_vec(), degrees.to_vec());
        Self { sources, degrees, destinations: destinations.to_vec(), weights: None }
    }

    /// Gives each edge a weight of at least 0. Either all ranks give weights or none does.
    #[must_use]
    pub fn with_weights(self, weights: &[i64]) -> Self {
        Self { weights: Some(weights.to_vec()), ..self }
    }
}

/// Whether ranks give weights. Refuses a mix.
fn is_weighted(mut ranks: impl Iterator<Item = bool>) -> Result<bool> {
    let first = ranks.next().unwrap_or(false);
    match ranks.position(|weighted| weighted != first) {
        Some(i) => Err(error!(Mismatch, "of ranks 0 and {}, only one gives weights", i + 1)),
        None => Ok(first),
    }
}

fn check_edges(ends: &[usize], weights: Option<&[i64]>, size: usize) -> Result<()> {
    ends.iter().try_for_each(|&rank| check_rank(rank, size))?;
    let Some(weights) = weights else { return Ok(()) };
    check_count("weights", weights.len(), ends.len())?;
    match weights.iter().find(|&&weight| weight < 0) {
        Some(weight) => Err(error!(NegativeWeight, "edge weight {weight} is negative")),
        None => Ok(()),
    }
}
