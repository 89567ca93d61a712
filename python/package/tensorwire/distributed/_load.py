"""Fills nested state from a sharded checkpoint."""

import functools
import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from .. import _arrays
from .._aliases import same_bits, ties, unequal_twins
from .._decode import Decoder, Framework
from .._endpoints import StorageOptions, StrPath, local_path, storage
from .._errors import MismatchError, NotFoundError, Path, dotted, name_of, names_of
from .._receive import check_matches
from .._stateful import is_module, unmaterializer_of
from .._targets import Targets, put
from . import _core
from ._contents import Contents, Stored, open_together
from ._fills import Fill, Fills, Wanted
from ._group import Group
from ._layout import Holding, holding, is_dense
from ._memory import scratch
from ._meshes import spread
from ._names import Names, Origins, sliced
from ._save import PerRank, is_tiled


class _MissingError(NotFoundError, MismatchError):
    """A target names what is not stored: a failed look-up, and a mismatch of names too."""


def load(
    group: Group,
    folder: StrPath,
    into: object = None,
    *,
    strict: bool = True,
    cast: bool = False,
    names: Names | None = None,
    framework: Framework | None = None,
    timeout: float | None = None,
    storage_options: StorageOptions = None,
) -> Any:
    """Loads, collectively, what each rank's `into` names, and returns a state of that shape.

    `folder` is a checkpoint, a Hugging Face folder, or a file that `tensorwire.load` reads. A rank
    reads only its part.

    Its DTensors, `Tile`s, arrays and tensors are filled in place, on any mesh, and must match in
    whole shape, and in type unless `cast` lets floating-point types differ. Modules, optimizers and
    other objects with `load_state_dict` get their state. A dict loads the keys that it has. A
    number, `None`, an empty dict below the root or a list without tensors gives what is stored at
    its path, whole. So without `into`, every rank reads everything.

    The root of `into` may leave out groups and values, and tensors too if it directly holds none.
    Below it, the names of all ranks' targets together must be those that are stored, unless
    `strict=False`, which loads what matches. `names` is as for `Reshard`.

    `PerRank(state)` gives this rank's own state, and needs as many ranks as saved it; `None` in its
    place gives every saved rank's, by rank. `framework` is as in `tensorwire.load`.
    """
    with group._collective(timeout), ExitStack() as undo:
        with group._agreeing():
            undo.callback(unmaterializer_of(into))
            folder, decoder = local_path(folder), Decoder(framework)
            settings = storage(storage_options)
        with settings:
            checkpoint = open_together(group, folder)
        try:
            with group._agreeing():
                job = _Load(group, checkpoint, into, names, decoder, bool(cast))
                if missing := [it for it in job.missing if strict or job.is_needed(it)]:
                    raise NotFoundError(job.lacking(missing))
        except NotFoundError as error:
            both = _MissingError(*error.args)
            vars(both).update(vars(error))
            raise both from None
        job.contents.check_claimed(group, strict=bool(strict))
        state = job.run()
        undo.pop_all()
        return state


class _Load:
    """One rank's part in a load. Making it matches the names, and touches no target."""

    def __init__(
        self,
        group: Group,
        checkpoint: Stored,
        into: object,
        names: Names | None,
        decoder: Decoder,
        cast: bool,
    ) -> None:
        self._cast = cast
        self._group, self._checkpoint, self._decoder = group, checkpoint, decoder
        self.contents = Contents(checkpoint)
        self.missing: list[Path] = []
        self._targets = targets = Targets(into, lambda it: is_dense(it) or isinstance(it, PerRank))
        self._wrapped = {plain: own for own, plain in targets.unwrapped.items()}
        self._origins = Origins(names, [*targets.tensors, *targets.blanks, *targets.objects])
        self._reads: list[tuple[Path, Path]] = []
        """The targets that are read whole, and from where."""
        self._fills: list[tuple[Path, Path, Holding]] = []
        self._twins: list[tuple[tuple[Path, Holding], tuple[Path, Holding]]] = []
        for path, owner in targets.objects.items():
            if (source := self._source(path)) is not None:
                self.contents.enter(source, is_object=is_module(owner))
                if path in targets.optimizers:
                    self._outline(path, source)
        for path in targets.blanks:
            self._read_whole(path)
        tiled = {}
        for path, leaf in targets.tensors.items():
            if is_tiled(leaf):
                tiled[path] = holding(leaf, path)
            else:
                self._read_whole(path)
        for tie in ties((path, held.identity) for path, held in tiled.items()):
            self._fill(tie, tiled[tie[0]])

    def is_needed(self, path: Path) -> bool:
        """Whether the target at `path` has no value of its own to keep."""
        return self._targets.is_unborn(path)

    def lacking(self, missing: list[Path]) -> str:
        """Says which targets are not stored, and what may have been meant."""
        # An optimizer's names are its module's, so those show the cause.
        optimizers = self._targets.optimizers
        missing = sorted(missing, key=lambda path: path[:-2] in optimizers)
        advice = "leave that out"
        if not any(map(self.is_needed, missing)):
            advice += ", or pass strict=False to keep the value that it has"
        if unasked := self.contents.unasked(missing, self._group):
            advice = f"it has {names_of(unasked)}. Match them by nesting or names=, or {advice}"
        return f"the checkpoint has no {names_of(missing)}: {advice}"

    def run(self) -> Any:
        """Collective: fills the targets, and returns the state."""
        group = self._group
        (arrays,) = spread(group, [((path, source), held) for path, source, held in self._fills])
        with group._agreeing():
            state, steps = self._values()
            state, hand_over = self._targets.accept(state, wholly=False)
            planned = [
                Fill(path, held, source, self._stored_type(path, source, held), array)
                for (path, source, held), array in zip(self._fills, arrays, strict=True)
            ]
            fills = Fills(planned, group.rank)
        rounds = max(map(int, group._core.distinct([b"%d" % fills.rounds])))
        fills.run(self._load, rounds, group._agreeing)
        with group._agreeing():
            for (first, held), (other, twin) in self._twins:
                if not all(map(same_bits, held.arrays, twin.arrays)):
                    raise unequal_twins(first, other)
        with group._agreeing():
            for step in (*steps, hand_over):
                step()
        return state

    def _load(self, wanted: Wanted, tiles: _core.Loan) -> None:
        if isinstance(self._checkpoint, _core.Checkpoint):
            self._checkpoint.load(self._group._core, wanted, tiles)
        else:
            with self._group._agreeing():
                self._checkpoint.load(self._group.rank, wanted, tiles)

    def _stored_type(self, path: Path, source: Path, held: Holding) -> str:
        """The type of the stored tensor, which must suit its target."""
        (dtype, shape, _), item = held.layout, self.contents.items.get(source)
        if item is None or (item.is_closed and isinstance(self._checkpoint, _core.Checkpoint)):
            return dtype  # The manifest does not say, and the load will check.
        head, hint = item.head, ""
        if head.kind == "tensor" and head.shape == shape and not head.is_quantized:
            are_floats = all("float" in it for it in (head.dtype, dtype))
            if head.dtype == dtype or (self._cast and are_floats):
                return head.dtype
            hint = ": pass cast=True" if are_floats else ""
        found = f"{head.dtype} {list(head.shape)}" if head.kind == "tensor" else f"a {head.kind}"
        error = MismatchError(
            f"{name_of(path)} is {dtype} {list(shape)}, and {found} is stored{hint}"
        )
        error.path = source
        raise error

    def _source(self, path: Path) -> Path | None:
        return self._find(self._origins.name(path), path)

    def _find(self, name: str, path: Path) -> Path | None:
        """A wrapped module also takes what was saved from its own state dict."""
        source = self.contents.find(name, path)
        if source is None and name == dotted(path) and (own := self._wrapped.get(path)):
            return self.contents.find(dotted(own), own)
        return source

    def _read(self, source: Path, decoder: Decoder) -> Any:
        if not source:
            return decoder.state(self._checkpoint.root, self._checkpoint.read_all())
        return decoder.item(self._checkpoint.read(source), source)

    def _outline(self, path: Path, source: Path) -> None:
        optimizer, at_groups = self._targets.optimizers[path], (*source, "param_groups")
        groups = self._read(at_groups, Decoder()) if at_groups in self.contents.items else None
        self.missing += [(*path, "state", key) for key in optimizer.unpaired(groups, path)]
        specs = self.contents.specs((*source, "state"))
        self._targets.outline(path, optimizer.outline(groups, specs, path))
        self.contents.enter((*source, "state"))

    def _read_whole(self, path: Path) -> None:
        if (source := self._source(path)) is None:
            self.missing.append(path)
            return
        self.contents.take(source)
        if isinstance(self._targets.tensors.get(path), PerRank):
            self._check_per_rank(source)
            source = (*source, self._group.rank)
        self._reads.append((path, source))

    def _fill(self, tie: list[Path], held: Holding) -> None:
        """Plans a tensor from the first of its names that is stored, and a check of the others."""
        first, seen = None, []
        for path in tie:
            parts = self._origins.parts(path)
            sources = [self._find(part.name, path) for part in parts]
            if None in sources or parts in seen:
                continue
            seen.append(parts)
            target = held if first is None else scratch(held)
            for part, source in zip(parts, sources, strict=True):
                assert source is not None
                self.contents.take(source, as_tensor=True)
                self._fills.append((path, source, sliced(target, part.view, path)))
            if first is not None:
                self._twins.append(((first, held), (path, target)))
            first = path if first is None else first
        # A rank with no element of a tensor cannot see its ties, so it leaves this to the others.
        if first is None and (held.identity or not math.prod(held.layout.shape)):
            self.missing.append(tie[0])

    def _values(self) -> tuple[Any, list[Callable[[], None]]]:
        """The state with all that is read whole, and the steps that hand some of that over."""
        targets, steps = self._targets, []
        state, plain = targets.state, Decoder()
        for path, source in self._reads:
            leaf = targets.tensors.get(path)
            if isinstance(leaf, PerRank):
                own = Targets(leaf.state, is_dense)
                found = self._read(source, plain if own.objects else self._decoder)
                found, hand_over = own.accept(found, wholly=True)
                steps.append(hand_over)
            elif leaf is not None:
                node = self._checkpoint.read(source)
                check_matches(node, leaf)
                _arrays.check_writable(leaf, path)
                data = Decoder("torch" if _arrays.is_torch(leaf) else "numpy").item(node, source)
                steps.append(functools.partial(_arrays.assign, leaf, data))
                found = leaf
            else:
                found = self._read(source, plain if targets.is_owned(path) else self._decoder)
            state = put(state, path, found)
        return state, steps

    def _check_per_rank(self, source: Path) -> None:
        item, size = self.contents.items.get(source), self._group.size
        if item is None or item.owners is None:
            raise MismatchError(f"{name_of(source)} was not saved as PerRank")
        if self.contents.saved_by != size:
            raise MismatchError(
                f"{name_of(source)} was saved by {self.contents.saved_by} ranks, not {size}: "
                "leave it out to go on without it, or put None in its place to load every rank's"
            )
