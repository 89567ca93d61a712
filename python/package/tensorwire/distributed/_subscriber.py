"""The workers' end of live weights."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from .. import _dtypes
from .._aliases import ties
from .._arrays import Array
from .._errors import InvalidError, Path, UnsupportedError, dotted, name_of
from .._limits import Limits
from .._state import loads
from .._targets import Targets
from . import _core
from ._group import Group
from ._layout import holding, is_dense
from ._memory import Loan
from ._meshes import own_boxes
from ._names import Names, Origins
from ._offers import value_in
from ._sides import check_as_planned, check_ties, handing_over, holdings, wanted_values


class Update(NamedTuple):
    """What one `apply` has cost a `Subscriber`, with the versions that it passed over."""

    version: int
    bytes: int
    """The coded bytes that it was made from."""
    bytes_saved: int
    """How many more the bare elements would have been."""
    fetch_seconds: float
    apply_seconds: float


class _Lent(NamedTuple):
    """The memory for one `apply`."""

    loan: Loan
    tensors: dict[str, tuple[str, Any]]
    """By each name: the name under which it is filled, and the tensor."""
    hand_over: Callable[[], None]


class Subscriber:
    """Follows the `Publisher` at `address`, in the background, and fills `into` when asked.

    It returns at once, dials until the publisher is there, and again whenever a link is lost.

    `into` and `names` are a `Reshard`'s destination and names, in the published types. Without
    `into`, it keeps a copy of every tensor for `changed`: PyTorch's if that has been imported and
    NumPy's otherwise, unless `framework` says. With `group`, the ranks of one worker call `wait`
    and `apply` collectively, and apply the same version.

    `secret` defaults to the group's, or else to `TENSORWIRE_SECRET`. `timeout` is the seconds that
    the publisher may be silent before it is dialled again. `shared_memory` is as for `join`.
    """

    def __init__(
        self,
        address: str,
        into: object = None,
        *,
        names: Names | None = None,
        group: Group | None = None,
        framework: Literal["numpy", "torch"] | None = None,
        secret: str | bytes | None = None,
        insecure: bool | None = None,
        timeout: float | None = None,
        limits: Limits | None = None,
        shared_memory: bool | None = None,
    ) -> None:
        if into is None and names is not None:
            raise InvalidError("names is for the targets in into, and there are none")
        if framework not in (None, "numpy", "torch") or not (framework is None or into is None):
            raise InvalidError("framework is 'numpy' or 'torch', and is not for use with into")
        core, rank = (None, 0) if group is None else (group._core, group.rank)
        self._home = _Copy(framework) if into is None else _Into(into, names, rank)
        given = {
            "secret": secret.encode() if isinstance(secret, str) else secret,
            "insecure": insecure,
            "shared_memory": shared_memory,
            "timeout": timeout,
            "limits": limits,
        }
        options = _core.LiveOptions(self._home.twins, given)
        self._core = _core.Subscriber(address, core, self._home.declared, options)
        self._group = group
        self._report: Update | None = None
        self._changed: dict[str, Any] = {}

    @property
    def version(self) -> int | None:
        """The version that was last applied, unless the targets have since been found altered."""
        return self._core.version

    @property
    def bytes_received(self) -> int:
        """All that has come over its links, frames and pings included."""
        return self._core.bytes_received

    @property
    def report(self) -> Update | None:
        """What the last `apply` cost."""
        return self._report

    def wait(self, timeout: float | None = None) -> int | None:
        """Returns the newer version that is staged, or None if none is within `timeout` seconds.

        A restarted publisher's versions are newer whatever their numbers. It raises `ClosedError`,
        an `EOFError`, once the publisher has closed and its last version has been applied; and
        `DisconnectedError` if that version did not come in time.
        """
        return self._core.wait(math.inf if timeout is None else timeout)

    def apply(self, *, timeout: float | None = None) -> int:
        """Swaps in the newest staged version, and returns it. Call it once `wait` has named one.

        After an error or Ctrl-C, the targets all hold the old version or all the new, as `version`
        says. If they have been altered since the last call, it first fetches the version again,
        whole, for up to `timeout` seconds.
        """
        group = self._group
        with _core.Deadline(timeout) if group is None else group._collective(timeout):
            while not self._try_apply(self._core.staged()):
                pass
        assert self._report is not None
        return self._report.version

    def changed(self) -> Iterator[tuple[str, Any]]:
        """The name and tensor of all that has changed since this was last run to its end.

        So an engine that fails while it loads them is given them again. Without `into`, they are
        the subscriber's own, and the next `apply` writes to them.
        """
        changed = self._changed
        yield from changed.items()
        if self._changed is changed:
            self._changed = {}

    def close(self) -> None:
        """Hangs up, and frees what is staged. The end of a `with` block does this too."""
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _try_apply(self, staged: _core.Staged) -> bool:
        with contextlib.nullcontext() if self._group is None else self._group._agreeing():
            loan, tensors, hand_over = self._home.lend(staged)
            tiles = loan.checked()

        def finish(figures: tuple[int, int, int, float, float], changed: list[str]) -> None:
            self._report, names = Update(*figures), {*changed}
            loan.settle()
            hand_over()
            self._changed = {
                name: tensor
                for name, (first, tensor) in tensors.items()
                if first in names or name in self._changed
            }

        return self._core.try_apply(staged, tiles, finish)


class _Into:
    """The caller's targets."""

    def __init__(self, into: object, names: Names | None, rank: int) -> None:
        self._into, targets = into, Targets(into, is_dense)
        for path in targets.optimizers:
            raise UnsupportedError(f"{name_of(path)} is an optimizer, which a Reshard can fill")
        self._origins = Origins(names, [*targets.tensors, *targets.blanks, *targets.objects])
        self._values = set(wanted_values(targets))
        side = holdings(targets.tensors.items())
        self._layouts = {path: held.layout for path, held in side.items()}
        self._ties = ties((path, held.identity) for path, held in side.items())
        self._parts = {path: self._origins.parts(path) for path in side}
        self._host_copies: dict[Path, list[Array]] = {}

        def declare(path: Path) -> _core.Sharded:
            layout = side[path].layout
            return _core.Sharded(
                dotted(path), layout.dtype, own_boxes(layout, rank), self._parts[path]
            )

        self.declared: list[_core.Sharded] | None = [declare(tie[0]) for tie in self._ties]
        self.twins = [(dotted(tie[0]), declare(it)) for tie in self._ties for it in tie[1:]]

    def lend(self, staged: _core.Staged) -> _Lent:
        targets, loan = Targets(self._into, is_dense, self._values), Loan()
        side = holdings(targets.tensors.items())
        check_as_planned(self._layouts, side)
        check_ties(self._ties, side)
        for tie in self._ties:
            is_whole = all(self._parts[path][0].view == () for path in tie)
            kept = self._host_copies.setdefault(tie[0], []) if is_whole else None
            loan.write(tie[0], side[tie[0]], wholly=is_whole, kept=kept)
        notes = [loads(note) for note in staged.notes()] if self._values else []
        step = handing_over(targets, self._into, self._origins, lambda it: value_in(notes, it))
        pairs = ((it, tie[0]) for tie in self._ties for it in tie)
        return _Lent(loan, {dotted(it): (dotted(a), targets.tensors[it]) for it, a in pairs}, step)


class _Copy:
    """Every published tensor, whole, in the subscriber's own memory."""

    def __init__(self, framework: str | None) -> None:
        self._is_torch = "torch" in sys.modules if framework is None else framework == "torch"
        self._listing: list[tuple[str, str, list[int]]] = []
        self._arrays: dict[str, Array] = {}
        self.declared = None
        self.twins: list[tuple[str, _core.Sharded]] = []

    def lend(self, staged: _core.Staged) -> _Lent:
        if (listing := staged.targets()) != self._listing:
            self._arrays = {name: self._empty(dtype, shape) for name, dtype, shape in listing}
            self._listing = listing
        loan, firsts = Loan(), {name: name for name in self._arrays} | staged.aliases()
        for name, array in self._arrays.items():
            loan.write((name,), holding(array, (name,)))
        return _Lent(loan, {it: (a, self._arrays[a]) for it, a in firsts.items()}, lambda: None)

    def _empty(self, dtype: str, shape: list[int]) -> Array:
        if self._is_torch:
            return _dtypes.library("torch").empty(
                shape, dtype=_dtypes.torch_dtype(dtype), device="cpu"
            )
        return np.empty(shape, _dtypes.numpy_dtype(dtype))
