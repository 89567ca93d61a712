"""One rule fills a target, whether from a stream, a checkpoint or another rank."""

import copy
import io
import socket

import numpy as np
import pytest

import tensorwire as tw
import tensorwire.distributed as twd
from support import assert_same, require

torch = require("torch")
nn, optim, schedules = torch.nn, torch.optim, torch.optim.lr_scheduler


@pytest.fixture(params=["load", "read", "checkpoint", "reshard"])
def way(request):
    return request.param


@pytest.fixture
def fill(way, tmp_path):
    def read(state, into):
        with tw.Writer(file := io.BytesIO()) as writer:
            writer.write(state, key="item")
        return tw.Reader(io.BytesIO(file.getvalue())).read(into)

    def checkpoint(state, into):
        twd.save(job, state, tmp_path / "saved", sync=False)
        return twd.load(job, tmp_path / "saved", into)

    def reshard(state, into):
        twd.reshard(job, state, into)
        return into

    ways = {"read": read, "checkpoint": checkpoint, "reshard": reshard}
    with twd.join(0, 1) as job:
        yield ways.get(way, lambda state, into: tw.loads(tw.dumps(state), into=into))


class Run(dict):
    def step(self):
        def loss():
            self["optimizer"].zero_grad()
            found = self["model"]["used"](torch.linspace(-1, 1, 12).view(4, 3)).pow(4).sum()
            found.backward()
            return found

        found = self["optimizer"].step(loss).item()
        if scheduler := self.get("scheduler"):
            is_judged = isinstance(scheduler, schedules.ReduceLROnPlateau)
            scheduler.step(*[found] * is_judged)
        return found


def run(seed, optimizer=optim.AdamW, scheduler=None, order=list):
    torch.manual_seed(seed)
    used = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
    model = nn.ModuleDict({"used": used, "unused": nn.Linear(2, 2)})
    parts = Run(optimizer=optimizer(list(order(list(model.parameters()))), lr=0.01), model=model)
    if scheduler:
        parts["scheduler"] = scheduler(parts["optimizer"])
    return parts


def assert_resumes(fill, first, second):
    for _ in range(3):
        first.step()
    assert fill(dict(first), dict(second)) == second
    assert [second.step() for _ in range(4)] == [first.step() for _ in range(4)]
    assert_same(second["model"].state_dict(), first["model"].state_dict())


@pytest.mark.parametrize(
    "name", ["AdamW", "ASGD", "Adafactor", "Adagrad", "LBFGS", "NAdam", "RMSprop", "Rprop", "SGD"]
)
def test_a_new_optimizer_gets_the_stored_state(fill, name):
    assert_resumes(fill, *(run(seed, getattr(optim, name)) for seed in (0, 1)))


@pytest.mark.parametrize(
    "scheduler",
    [
        lambda it: schedules.MultiStepLR(it, [2, 5]),
        lambda it: schedules.OneCycleLR(it, 0.1, total_steps=9),
        lambda it: schedules.ReduceLROnPlateau(it, patience=0, threshold=0.5),
        lambda it: schedules.LambdaLR(it, lambda step: 0.5**step),
        lambda it: schedules.SequentialLR(
            it, [schedules.LinearLR(it), schedules.CosineAnnealingLR(it, 5)], [4]
        ),
    ],
)
def test_a_scheduler_goes_on_where_it_was(fill, scheduler):
    assert_resumes(fill, *(run(seed, scheduler=scheduler) for seed in (0, 1)))


def test_parameters_pair_by_name_whatever_their_order(fill):
    assert_resumes(fill, run(0), run(1, order=reversed))


def test_an_optimizer_that_knows_its_parameters_names_needs_no_module_for_that(fill):
    models = nn.Linear(1, 1), nn.Linear(1, 1)
    first = optim.SGD(models[0].named_parameters(), momentum=0.9)
    second = optim.SGD([*models[1].named_parameters()][::-1], momentum=0.9)
    models[0](torch.tensor([5.0])).sum().backward()
    first.step()
    fill({"optimizer": first}, {"optimizer": second})
    assert [second.state[it]["momentum_buffer"].item() for it in models[1].parameters()] == [5, 1]


def test_state_that_the_optimizer_had_is_replaced(fill):
    second = run(1)
    for parameter in second["model"].parameters():
        parameter.grad = torch.ones_like(parameter)
    second["optimizer"].step()
    assert_resumes(fill, run(0), second)
    assert second["model"]["unused"].weight not in second["optimizer"].state


def test_state_that_is_keyed_by_index_still_loads(fill):
    def by_index(state, into):
        return fill({name: part.state_dict() for name, part in state.items()}, into)

    assert_resumes(by_index, run(0), run(1))


def test_an_optimizer_over_several_modules_and_a_bare_parameter(fill):
    def parts(order):
        found = {"a": nn.Linear(2, 2), "b": nn.Linear(2, 2), "scale": nn.Parameter(torch.ones(2))}
        parameters = [found["a"].weight, found["b"].weight, found["scale"]]
        return found | {"optimizer": optim.SGD(list(order(parameters)), momentum=0.9)}, parameters

    (first, ours), (second, theirs) = parts(list), parts(reversed)
    for number, parameter in enumerate(ours):
        parameter.grad = torch.full_like(parameter, number)
    first["optimizer"].step()
    fill(first, second)
    assert [second["optimizer"].state[it]["momentum_buffer"].max() for it in theirs] == [0, 1, 2]


def test_state_keeps_its_type_and_takes_its_parameter_s_strides(fill):
    first, second = (nn.Conv2d(2, 2, 2, bias=False, dtype=torch.bfloat16) for _ in "ab")
    second.to(memory_format=torch.channels_last)
    ours, theirs = (optim.SGD(it.parameters(), momentum=0.9) for it in (first, second))
    wide = ours.state[first.weight]["momentum_buffer"] = torch.rand(2, 2, 2, 2)
    fill([first, ours], [second, theirs])
    found = theirs.state[second.weight]["momentum_buffer"]
    assert_same(found, wide)
    assert found.stride() == second.weight.stride()


def test_what_is_saved_of_an_optimizer_suits_its_own_load_state_dict(tmp_path):
    def by_hand(load):
        def fill(state, into):
            for name, found in load(state).items():
                into[name].load_state_dict(found)
            return into

        assert_resumes(fill, run(0), run(1))

    by_hand(lambda state: tw.loads(tw.dumps(state)))
    with twd.join(0, 1) as job:
        by_hand(lambda state: twd.save(job, state, tmp_path) or twd.load(job, tmp_path))


def test_groups_that_were_saved_with_other_settings_are_refused(fill):
    first, second = run(0), run(1)
    parameters = list(first["model"].parameters())
    first["optimizer"] = optim.AdamW(
        [{"params": parameters[:1], "lr": 1}, {"params": parameters[1:]}]
    )
    with pytest.raises(tw.MismatchError, match="other settings"):
        fill(dict(first), dict(second))


def test_a_module_may_be_the_root(fill):
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    assert fill(first, second) is second
    assert_same(second.state_dict(), first.state_dict())


class Noted(nn.Linear):
    note = torch.zeros(0)

    def get_extra_state(self):
        return self.note

    def set_extra_state(self, note):
        self.note = note


class Average:
    """Its state dict holds copies, so only `load_state_dict` can change it."""

    def __init__(self, **state):
        self.state = state

    def state_dict(self):
        return copy.deepcopy(self.state)

    def load_state_dict(self, state):
        self.state = state


def test_any_object_with_a_state_dict_is_filled_through_it(fill):
    first = {"noted": Noted(1, 1), "averages": (Average(w=torch.ones(2), seen={"a": 1, "b": 2}),)}
    second = {"noted": Noted(1, 1), "averages": (Average(w=torch.zeros(2), seen={"a": 0}),)}
    first["noted"].note = torch.arange(3)
    first["lazy"], second["lazy"] = Average(w=np.ones(3), n=1), Average(w=None)
    assert fill(first, second) == second
    assert_same(second["noted"].note, first["noted"].note)
    assert_same(second["averages"][0].state, first["averages"][0].state)
    assert_same(second["lazy"].state, first["lazy"].state)


def test_a_value_is_a_placeholder(fill):
    assert fill({"w": np.ones(1), "step": 7}, {"w": np.zeros(1), "step": 0})["step"] == 7


@pytest.mark.parametrize("unknown", [object(), torch.Generator(), {torch.ones(1)}, nn.Linear])
def test_any_other_object_is_refused(fill, unknown):
    with pytest.raises(TypeError, match=r"'deep\.0'"):
        fill({"deep": [1]}, {"deep": [unknown]})


def test_a_module_s_names_must_match(fill, way):
    short, long = (nn.Sequential(*(nn.Linear(2, 2) for _ in range(n))) for n in (1, 2))
    with pytest.raises(
        (tw.MismatchError, tw.NotFoundError), match=r"m\.1\.weight', '.*m\.1\.bias'"
    ):
        fill({"m": short}, {"m": long})
    if way != "reshard":
        with pytest.raises(tw.MismatchError, match=r"m\.1\.weight', '.*m\.1\.bias'"):
            fill({"m": long}, {"m": short})
        with pytest.raises(tw.MismatchError, match=r"1\.weight', '.*1\.bias'"):
            fill(long, short)


@pytest.mark.parametrize("stored", ["a", "b", "ab"])
def test_a_tied_target_is_filled_from_any_of_its_names(fill, stored):
    tied = np.zeros(3)
    found = fill({name: np.array([1, np.nan, -0.0]) for name in stored}, {"a": tied, "b": tied})
    assert found["a"] is found["b"] is tied
    assert_same(tied, np.array([1, np.nan, -0.0]))


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_a_tied_target_refuses_sources_that_differ(fill, way, make):
    tied = make([[5.0, 5.0]] * 2)
    state = {"a": make([[1.0, 0.0]] * 2), "b": make([[1.0, 1.0], [-0.0, -0.0]]).T}
    with pytest.raises(tw.MismatchError, match=r"a' and '.*b' are one tensor"):
        fill(state, {"a": tied, "b": tied})
    assert way != "reshard" or (tied == 5).all()


def test_targets_that_overlap_lose_nothing(fill, way):
    flat, target = np.arange(6), np.zeros(6, int)
    into = {"flat": target, "part": target[2:4]}
    with pytest.raises(tw.Error, match=r"overlaps|share memory"):
        fill({"flat": flat, "part": flat[:2]}, into)
    if way in ("load", "read"):
        fill({"flat": flat, "part": flat[2:4]}, into)
        assert_same(target, flat)


def test_options_for_new_tensors_leave_objects_alone():
    def as_numpy(state, into):
        return tw.loads(tw.dumps(state), "numpy", into=into)

    assert_resumes(as_numpy, run(0), run(1))


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("angles", torch.empty(3), persistent=False)
        self.reset_parameters()

    def reset_parameters(self):
        self.angles.copy_(torch.arange(3))


def tied_model():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2), Rotary())
    model[2].weight = model[0].weight
    return model


def test_a_meta_module_is_given_its_tensors(fill):
    first = tied_model()
    with torch.device("meta"):
        second = tied_model()
    optimizer = optim.SGD(second.parameters())
    fill({"model": first}, {"model": second})
    assert_same(second.state_dict(), first.state_dict())
    assert second[3].angles.tolist() == [0, 1, 2]
    assert second[2].weight is second[0].weight is optimizer.param_groups[0]["params"][0]


def test_a_meta_tensor_never_ends_up_without_a_value(tmp_path):
    with torch.device("meta"):
        unsaved, larger = nn.Module(), nn.Linear(2, 2)
        unsaved.register_buffer("mask", torch.ones(2), persistent=False)
    with pytest.raises(TypeError, match="'mask'"):
        tw.loads(tw.dumps({}), into=unsaved)
    assert unsaved.mask.is_meta
    with twd.join(0, 1) as job, pytest.raises(tw.NotFoundError, match="'bias'"):
        twd.save(job, nn.Linear(2, 2, bias=False), tmp_path, sync=False)
        twd.load(job, tmp_path, larger, strict=False)


class ScaledEmbedding(nn.Embedding):
    def __init__(self):
        super().__init__(2, 2)
        self.register_buffer("scale", torch.tensor(8.0), persistent=False)


class Pretrained(nn.Sequential):
    def _init_weights(self, part):
        part.scale.fill_(8)


def test_a_buffer_that_an_inherited_reset_misses_is_left_to_the_model(fill):
    with torch.device("meta"):
        second = Pretrained(ScaledEmbedding())
    fill(Pretrained(ScaledEmbedding()), second)
    assert second[0].scale == 8


def test_a_module_that_was_made_in_inference_mode_is_filled(fill):
    with torch.inference_mode():
        served = nn.Linear(2, 2)
    fill(trained := nn.Linear(2, 2), served)
    assert_same(served.state_dict(), trained.state_dict())


def test_a_refusal_names_what_is_stored_instead(tmp_path):
    with twd.join(0, 1) as job, pytest.raises(tw.NotFoundError, match=r"new'.* has 'm\.old'"):
        twd.save(job, {"m": {"old": np.ones(1)}}, tmp_path, sync=False)
        twd.load(job, tmp_path, {"m": {"new": np.ones(1)}})


def wrapped(parts):
    """Data-parallel as a whole, with a compiled and checkpointed part."""
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    layers = parts["model"]["used"]
    layers[1] = torch.compile(checkpoint_wrapper(layers[1]), backend="eager")
    return parts | {"model": nn.DataParallel(parts["model"])}


@pytest.mark.parametrize("sides", [(wrapped, dict), (dict, wrapped), (wrapped, wrapped)])
def test_wrappers_leave_no_mark_on_names(fill, sides):
    first, second = run(0), run(1)
    first.step()
    fill(sides[0](first), sides[1](second))
    with torch.compiler.set_stance("force_eager"):
        assert [second.step() for _ in range(2)] == [first.step() for _ in range(2)]


def test_a_wrapped_module_is_saved_as_the_plain_one():
    assert tw.dumps(wrapped(run(0))) == tw.dumps(dict(run(0)))


def test_a_child_that_is_called_module_keeps_its_name():
    model = nn.DataParallel(nn.ModuleDict({"module": nn.Linear(1, 1, bias=False)}))
    assert list(tw.loads(tw.dumps(model))) == ["module.weight"]


@pytest.mark.parametrize("way", ["load", "read", "checkpoint"])
def test_a_wrapped_module_takes_what_was_saved_from_its_own_state_dict(fill):
    first, second = nn.DataParallel(tied_model()), nn.DataParallel(tied_model())
    fill(first.state_dict(), second)
    assert_same(second.state_dict(), first.state_dict())


def test_a_wrapped_module_s_own_state_dict_serves_as_its_base():
    model = nn.DataParallel(nn.Linear(256, 256))
    old, follower = copy.deepcopy(model.state_dict()), copy.deepcopy(model)
    model.module.weight.data[0] += 1
    for state in (model, model.state_dict()):
        delta = tw.dumps(state, base=old)
        assert len(delta) < 8000
        tw.loads(delta, base=(target := copy.deepcopy(follower)), into=target)
        assert_same(target.state_dict(), model.state_dict())


def test_a_file_s_name_is_no_base(path):
    with pytest.raises(TypeError, match="load that first"):
        tw.dumps({"w": np.ones(3)}, base=path)


@pytest.mark.parametrize("stored", [["weight"], ["weight", "bias", "more"]])
def test_a_refused_load_leaves_a_meta_module_without_values(tmp_path, stored):
    model = nn.Linear(1, 1, device="meta")
    with twd.join(0, 1) as job:
        twd.save(job, dict.fromkeys(stored, torch.ones(1, 1)), tmp_path, sync=False)
        for strict in (True, False):
            with pytest.raises(tw.MismatchError):
                twd.load(job, tmp_path, model, strict=strict)
            assert model.weight.is_meta and model.bias.is_meta
        with pytest.raises(tw.Error):
            twd.Reshard(job, dict.fromkeys(stored, torch.ones(1, 1)), model)
        assert model.weight.is_meta and model.bias.is_meta


@pytest.mark.parametrize("fault", ["names", "cut", "stall", "target"])
def test_a_stream_that_fails_leaves_a_meta_module_without_values(fault):
    model, whole = nn.Linear(1, 1, device="meta"), tw.dumps({"model": nn.Linear(1, 1)})
    sent = {"names": tw.dumps({"model": {"weight": torch.ones(1, 1)}}), "target": whole}
    near, far = socket.socketpair()
    with near, far:
        far.sendall(sent.get(fault, whole[:-1]))
        if fault == "cut":
            far.close()
        into = {"model": model} | ({"other": object()} if fault == "target" else {})
        with pytest.raises((tw.Error, TypeError)):
            tw.load(near, into=into, timeout=0.05)
    assert model.weight.is_meta and model.bias.is_meta
    assert not tw.loads(whole, into={"model": model})["model"].weight.is_meta


@pytest.mark.parametrize("strides", [(1, 1), (0, 1)])
def test_a_target_that_overlaps_itself_is_refused(strides):
    stream, memory = tw.dumps(torch.ones(2, 2)), torch.zeros(3)
    as_array = np.lib.stride_tricks.as_strided(memory.numpy(), (2, 2), np.multiply(strides, 4))
    for target in (memory.as_strided((2, 2), strides), as_array):
        with pytest.raises(TypeError, match="elements overlap"):
            tw.loads(stream, into=target)
    assert not memory.any()
