"""Storage for `torch.distributed.checkpoint`: pass a `Writer` to `save`, and a `Reader` to `load`.

What is written is an ordinary sharded checkpoint, with checksums and without pickles.
"""

from ._reader import Reader
from ._writer import Writer

__all__ = ["Reader", "Writer"]
