//! Meshes of nodes: a [`MeshShape`] with a host, process, device or anything else at each rank.

use std::sync::Arc;

use crate::error::{Result, check_count};
use crate::{MeshShape, Span};

/// A labelled, sliceable collection of nodes.
pub trait Mesh: Sized {
    /// What sits at each rank.
    type Node;

    /// The name of the root mesh, which its views share.
    fn id(&self) -> &str;

    /// The dimensions and ranks of this view.
    fn shape(&self) -> &MeshShape;

    /// A view that shares this mesh's nodes. See [`MeshShape::select`].
    fn select(&self, label: &str, span: impl Into<Span>) -> Result<Self>;

    /// The node at a row-major `position` of this view, which is not its rank in the root mesh.
    fn get(&self, position: usize) -> Option<&Self::Node>;

    /// The nodes of this view, by position.
    fn iter(&self) -> impl Iterator<Item = &Self::Node> {
        (0..self.shape().size()).map_while(|position| self.get(position))
    }
}

/// A [`Mesh`] that keeps its nodes in memory, shared between its views.
#[derive(Debug)]
pub struct NodeMesh<N> {
    id: Arc<str>,
    shape: MeshShape,
    nodes: Arc<[N]>,
}

impl<N> NodeMesh<N> {
    /// A root mesh with the dimensions of `shape`, and `nodes[r]` at rank `r`.
    pub fn new(id: &str, shape: &MeshShape, nodes: Vec<N>) -> Result<Self> {
        check_count("nodes for the mesh", nodes.len(), shape.size())?;
        Ok(Self { id: id.into(), shape: shape.to_root(), nodes: nodes.into() })
    }

    /// The view with `label` fixed at `index` and that dimension removed.
    pub fn at(&self, label: &str, index: usize) -> Result<Self> {
        Ok(Self { shape: self.shape.at(label, index)?, ..self.clone() })
    }
}

impl<N> Clone for NodeMesh<N> {
    fn clone(&self) -> Self {
        Self { id: self.id.clone(), shape: self.shape.clone(), nodes: self.nodes.clone() }
    }
}

impl<N> Mesh for NodeMesh<N> {
    type Node = N;

    fn id(&self) -> &str {
        &self.id
    }

    fn shape(&self) -> &MeshShape {
        &self.shape
    }

    fn select(&self, label: &str, span: impl Into<Span>) -> Result<Self> {
        Ok(Self { shape: self.shape.select(label, span)?, ..self.clone() })
    }

    fn get(&self, position: usize) -> Option<&N> {
        self.nodes.get(self.shape.rank_at(position).ok()?)
    }
}
