"""Fills one distributed state from another."""

import math
from collections import defaultdict
from contextlib import ExitStack

from .._aliases import same_bits, ties, unequal_twins
from .._device import is_streamed
from .._errors import NotFoundError, Path, dotted, name_of, names_of
from .._stateful import StateDicts, unmaterializer_of
from .._targets import ABSENT, Targets
from . import _core, _sides, _staging
from ._group import Group
from ._layout import Holding, Tile, Tiles, is_dense
from ._memory import Loan, scratch
from ._meshes import spread
from ._names import Names, Origins, Part
from ._offers import Offers, merged, offer


class Reshard:
    """An agreed plan for filling the ranks' `destination` states from their `source` states.

    Planning is collective. Each rank gives what it holds, what it wants, both or neither: modules,
    optimizers and other objects with `state_dict`, or containers of those and of DTensors, `Tile`s
    and whole arrays or tensors. An item's name is its path joined with dots.

    A destination is filled from the source of the same name, unless `names`, a mapping or a
    function, gives another name for it, or a dict with a slice of the whole destination for each of
    several sources. A tied destination is filled from whichever of its names has a source; several
    must be equal. Sources that no rank wants are ignored.

    Types must match. If any rank gives `cast=True`, floating-point types may differ: the sender
    casts as PyTorch would, into a copy that lasts for the update. A rank that gives `compress`
    compresses what it sends, which pays on a slow link.

    Printing it shows who sends how much to whom, as a shaded matrix.
    """

    def __init__(
        self,
        group: Group,
        source: object = None,
        destination: object = None,
        *,
        names: Names | None = None,
        cast: bool = False,
        compress: bool = False,
        timeout: float | None = None,
    ) -> None:
        self._group, self._source, self._destination = group, source, destination
        self._version: int | None = None
        self._compress = bool(compress)
        with group._collective(timeout), ExitStack() as undo:
            self._plan(names, bool(cast), undo)
            undo.pop_all()

    def __str__(self) -> str:
        return self._core.traffic()

    @property
    def version(self) -> int | None:
        """The version that this rank's destinations hold.

        It is None before the first update, and after one in place that failed halfway.
        """
        return self._version

    def update(
        self,
        source: object = None,
        destination: object = None,
        *,
        version: int | None = None,
        in_place: bool = False,
        timeout: float | None = None,
    ) -> int:
        """Fills the destinations collectively, and returns the version.

        `source` and `destination` default to the states that the plan was made with. Others must
        have the same names, types and layouts.

        What arrives is staged, and applied only once every rank has verified all its parts. So
        after an error or Ctrl-C, the destinations all hold what `self.version` says. With
        `in_place=True` it goes straight into them, and an exception's `dirty` names those that were
        written to. Only that way do a GPU's tensors need no whole copy on the host.

        Ranks that give a `version` must give the same one, above the last; the others learn it. If
        none does, it is the last plus 1, starting at 1.
        """
        source = self._source if source is None else source
        destination = self._destination if destination is None else destination
        group, loan = self._group, Loan()
        with group._collective(timeout):
            with group._agreeing():
                _sides.check_version(version)
                source = StateDicts(source).unfolded(source)
                answers = offer(source, *self._asked)
            offers = self._offers(answers)
            with group._agreeing():
                targets = Targets(destination, is_dense, self._whole)
                self._outline(targets, offers)
                sides = _sides.sources(source), _sides.holdings(targets.tensors.items())
                for planned, side in zip(self._layouts, sides, strict=True):
                    _sides.check_as_planned(planned, side)
                stage = self._lend(loan, *sides, in_rounds=bool(in_place) and self._has_devices)
                _sides.check_ties(self._ties, sides[1])
                hand_over = _sides.handing_over(targets, destination, self._origins, offers.get)
                tiles = loan.checked()
            if self._twins:
                self._twins.compare(source)

            def finish(is_applied: bool, held: int | None) -> None:
                self._version = held
                if stage:
                    stage.settle()
                if is_applied:
                    loan.settle()
                    hand_over()
                elif in_place:
                    loan.mark_changed()

            if stage:
                return self._core.update_through(version, _staging.ROUND_BYTES, stage, finish)
            return self._core.update(version, bool(in_place), tiles, finish)

    def _lend(
        self, loan: Loan, sources: _sides.Side, wanted: _sides.Side, *, in_rounds: bool
    ) -> _staging.Stage | None:
        for path in self._layouts[0]:
            (loan.read_later if in_rounds else loan.read)(path, sources[path])
        for path, parts in self._filled.items():
            if in_rounds:
                loan.write_later(path, wanted[path])
            else:
                loan.write(path, wanted[path], wholly=parts[0].view == ())
        if not in_rounds:
            return None
        return _staging.Stage(
            [array for path in self._layouts[0] for array in sources[path].arrays],
            [array for path in self._filled for array in wanted[path].arrays],
        )

    def _plan(self, names: Names | None, cast: bool, undo: ExitStack) -> None:
        group = self._group
        with group._agreeing():
            undo.callback(unmaterializer_of(self._destination))
            source = StateDicts(self._source).unfolded(self._source)
            sources, targets = _sides.sources(source), Targets(self._destination, is_dense)
            self._origins = Origins(names, [*targets.tensors, *targets.blanks, *targets.objects])
            self._whole = {
                path for path in _sides.wanted_values(targets) if path not in targets.optimizers
            }
            rows: list[tuple[str, str, str | None]] = []
            rows += [("value", self._origins.name(path), "") for path in self._whole]
            rows += [("optimizer", self._origins.name(path), "") for path in targets.optimizers]
            for tie in ties((path, held.identity) for path, held in sources.items()):
                first = dotted(tie[0]) if sources[tie[0]].identity else None
                rows += [("tensor", dotted(path), first) for path in tie]
        known: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for kind, name, first in merged(group, rows):
            known[kind][name].update([] if first is None else [first])
        self._asked = set(known["value"]), set(known["optimizer"])
        with group._agreeing():
            for path in self._whole:
                if self._origins.name(path) in known["tensor"] and not targets.is_owned(path):
                    kind = type(targets.blanks[path]).__name__
                    raise TypeError(f"{name_of(path)}: {kind} is not a dense array or tensor")
        with group._agreeing():
            answers = offer(source, *self._asked)
        offers = self._offers(answers)
        with group._agreeing():
            self._outline(targets, offers)
            wanted = _sides.holdings(targets.tensors.items())
            twins = self._choose_sources(wanted, known["tensor"])
            self._layouts = [{path: it.layout for path, it in s.items()} for s in (sources, wanted)]
        sides = list(sources.items()), [(path, wanted[path]) for path in self._filled]
        arrays = spread(group, *sides)
        with group._agreeing():
            declared = [
                [
                    _core.Sharded(dotted(path), held.layout.dtype, array, parts.get(path, []))
                    for (path, held), array in zip(side, layouts, strict=True)
                ]
                for side, layouts, parts in zip(sides, arrays, ({}, self._filled), strict=True)
            ]
        self._core = _core.Reshard(group._core.with_compression(self._compress), cast, *declared)
        tiles = (array for side in sides for _, held in side for array in held.arrays)
        own = [b"twins"] * bool(twins) + [b"devices"] * any(map(is_streamed, tiles))
        anywhere = group._core.distinct(own)
        has_twins, self._has_devices = b"twins" in anywhere, b"devices" in anywhere
        self._twins = _Twins(group, source, twins, self._origins, cast) if has_twins else None

    def _choose_sources(
        self, wanted: _sides.Side, firsts: dict[str, set[str]]
    ) -> list[tuple[list[Path], Holding]]:
        """Picks the name that fills each tensor, and returns the ties that have rival sources.

        `firsts` has every source, with the first name of its tie on each rank that has a part.
        """
        self._filled: dict[Path, list[Part]] = {}
        self._ties = ties((path, held.identity) for path, held in wanted.items())
        twins, missing = [], []
        for tie in self._ties:
            held = wanted[tie[0]]
            rivals: dict[str, Path] = {}
            for path in tie:
                parts = self._origins.parts(path)
                if all(part.name in firsts for part in parts):
                    same = [(sorted(firsts[part.name]) or part.name, part.view) for part in parts]
                    rivals.setdefault(repr(same), path)
            paths = list(rivals.values())
            if paths:
                self._filled[paths[0]] = self._origins.parts(paths[0])
            # A rank with no element of a tensor cannot see its ties, so it leaves this to others.
            elif held.identity or not math.prod(held.layout.shape):
                parts = self._origins.parts(tie[0])
                missing += [(part.name,) for part in parts if part.name not in firsts]
            if len(paths) > 1:
                twins.append((paths, held))
        if missing:
            raise NotFoundError(f"no rank has a source called {names_of(missing)}")
        return twins

    def _offers(self, answers: list[bytes]) -> Offers:
        """Collective, if any rank has asked for something."""
        return Offers(self._group._core.distinct(answers) if any(self._asked) else ())

    def _outline(self, targets: Targets, offers: Offers) -> None:
        for path, optimizer in targets.optimizers.items():
            name = self._origins.name(path)
            if (groups := offers.get(f"{name}.param_groups" if name else "param_groups")) is ABSENT:
                raise NotFoundError(f"no rank has an optimizer called {name!r}")
            if unpaired := [(*path, "state", key) for key in optimizer.unpaired(groups, path)]:
                raise NotFoundError(f"no rank has a source for {names_of(unpaired)}")
            targets.outline(path, optimizer.outline(groups, offers.specs[name], path))


class _Twins:
    """Checks, before an update, that the rival sources of each tied destination are equal."""

    def __init__(
        self,
        group: Group,
        source: object,
        twins: list[tuple[list[Path], Holding]],
        origins: Origins,
        cast: bool,
    ) -> None:
        self._group = group
        self._copies = [[(path, scratch(held)) for path in paths] for paths, held in twins]
        copies, names = {}, {}
        for path, ((_, shape, boxes), arrays, *_) in (it for tie in self._copies for it in tie):
            tiles = [Tile(it, shape, start) for it, (start, _) in zip(arrays, boxes, strict=True)]
            copies[dotted(path)], names[dotted(path)] = Tiles(tiles), dict(origins.parts(path))
        self._plan = Reshard(group, source, copies, names=names, cast=cast)

    def compare(self, source: object) -> None:
        self._plan.update(source, in_place=True)
        with self._group._agreeing():
            for (first, held), *others in self._copies:
                for path, twin in others:
                    if not all(map(same_bits, held.arrays, twin.arrays)):
                        raise unequal_twins(first, path)


def reshard(
    group: Group,
    source: object = None,
    destination: object = None,
    *,
    names: Names | None = None,
    cast: bool = False,
    in_place: bool = False,
    compress: bool = False,
    timeout: float | None = None,
) -> None:
    """Plans a `Reshard`, and updates once."""
    with group._collective(timeout):
        plan = Reshard(group, source, destination, names=names, cast=cast, compress=compress)
        plan.update(in_place=in_place)
