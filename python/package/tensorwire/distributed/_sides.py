"""The two sides of a move that is planned once and made often: a `Reshard`, or live weights."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._errors import InvalidError, MismatchError, NotFoundError, Path, name_of
from .._quantized import is_quantized
from .._stateful import leaves
from .._targets import ABSENT, Targets, at, put
from ._layout import Holding, Layout, holding, is_dense
from ._names import Origins

Side = dict[Path, Holding]


def is_moved(leaf: object) -> bool:
    """Whether a leaf goes by the plan, in pieces, and not whole as a value."""
    return is_dense(leaf) and not is_quantized(leaf)


def holdings(tensors: Iterable[tuple[Path, Any]]) -> Side:
    """This rank's part of each tensor."""
    return {path: holding(tensor, path) for path, tensor in tensors}


def sources(state: object) -> Side:
    """This rank's part of each tensor of an unfolded state."""
    return holdings((path, leaf) for path, leaf in leaves(state) if is_moved(leaf))


def wanted_values(targets: Targets) -> list[Path]:
    """The blanks that ask for a value. Outside an object, None asks for nothing."""
    blanks = targets.blanks.items()
    return [path for path, it in blanks if targets.is_owned(path) or (path and it is not None)]


def handing_over(
    targets: Targets, destination: object, origins: Origins, value_of: Callable[[str], Any]
) -> Callable[[], None]:
    """The step that gives the destination its values, and its objects their state."""
    state, plain = targets.state, []
    for path in wanted_values(targets):
        if (value := value_of(origins.name(path))) is not ABSENT:
            state = put(state, path, value)
            plain += [] if targets.is_owned(path) else [_in_place(destination, path)]
        elif targets.is_owned(path):
            raise NotFoundError(f"no rank has a source for {name_of(path)}")
    state, hand_over = targets.accept(state, wholly=False)

    def step() -> None:
        hand_over()
        for path in plain:
            put(destination, path, at(state, path))

    return step


def check_as_planned(planned: dict[Path, Layout], side: Side) -> None:
    """Refuses a side that has gained or lost a tensor, or holds one in another way."""
    for path in planned | side:
        layouts = side[path].layout if path in side else None, planned.get(path)
        if layouts[0] != layouts[1]:
            now, then = (layout or "absent" for layout in layouts)
            raise MismatchError(f"{name_of(path)} is {now}, but was {then} in the plan")


def check_ties(planned: Iterable[Sequence[Path]], side: Side) -> None:
    """Refuses a side whose tied tensors have come apart."""
    for first, *others in planned:
        for path in others:
            if side[path].identity != side[first].identity:
                names = f"{name_of(first)} and {name_of(path)}"
                raise MismatchError(f"{names} were tied in the plan, and are not now")


def check_version(version: int | None) -> None:
    """Refuses what cannot number a version."""
    if version is not None and not 0 <= operator.index(version) < 2**64:
        raise InvalidError(f"the version {version} is negative or over 64 bits")


def _in_place(state: object, path: Path) -> Path:
    """As much of `path` as leads through dicts and lists, whose members can be replaced."""
    depths = (n for n in range(len(path)) if not isinstance(at(state, path[:n]), dict | list))
    return path[: next(depths, len(path))]
