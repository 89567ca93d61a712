"""Ranks at work: join a job, then move verified tensors between its processes.

Calls block, with the GIL released, and Ctrl-C interrupts them. A rank that dies or falls silent
fails the job: the others' calls then raise a `tensorwire.Error` whose `rank` names it.

>>> import numpy, tensorwire.distributed
>>> with tensorwire.distributed.join(rank=0, size=1) as job:
...     job.send({"bias": numpy.arange(3)}, to=0)
...     job.receive(0)
{'bias': array([0, 1, 2])}
"""

from ._checkpointer import Checkpointer
from ._errors import ClosedError, DisconnectedError, IoError, LeftError
from ._exchanges import HaloExchange, Message, NeighborExchange, SparseExchange
from ._group import Group, Job
from ._join import join
from ._layout import Tile, Tiles
from ._load import load
from ._publisher import Publication, Publisher
from ._reshard import Reshard, reshard
from ._save import PerRank, save
from ._subscriber import Subscriber, Update

__all__ = [
    "Checkpointer",
    "ClosedError",
    "DisconnectedError",
    "Group",
    "HaloExchange",
    "IoError",
    "Job",
    "LeftError",
    "Message",
    "NeighborExchange",
    "PerRank",
    "Publication",
    "Publisher",
    "Reshard",
    "SparseExchange",
    "Subscriber",
    "Tile",
    "Tiles",
    "Update",
    "join",
    "load",
    "reshard",
    "save",
]
