"""Who holds which elements, and who sends what to whom. Nothing here communicates.

>>> from tensorwire.mesh import DistArray, MeshShape
>>> DistArray((10, 6), MeshShape("dp=2,tp=4"), "replicate,shard:0").tiles(3)
[(slice(9, 10, None), slice(0, 6, None))]
"""

from ._native import mesh as _mesh

Cart = _mesh.Cart
DistArray = _mesh.DistArray
DistGraph = _mesh.DistGraph
Graph = _mesh.Graph
Halo = _mesh.Halo
MeshShape = _mesh.MeshShape
Plan = _mesh.Plan
Transfer = _mesh.Transfer
dims_create = _mesh.dims_create

__all__ = [
    "Cart",
    "DistArray",
    "DistGraph",
    "Graph",
    "Halo",
    "MeshShape",
    "Plan",
    "Transfer",
    "dims_create",
]
