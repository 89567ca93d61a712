"""Jobs under torchrun. Starting one is slow, so each makes several checks."""

import os
import re
from pathlib import Path

import pytest

from launch import lacking, torchrun
from support import REPOSITORY, require
from tensorwire.distributed._layout import Cut, held_runs

CHECKS = [
    "fsdp_with_tensor_parallelism",
    "strided_and_permuted_layouts",
    "partial_is_refused",
    "an_ambiguous_mesh_is_refused",
    "layouts_are_grids",
    "objects_reshard_as_they_are",
    "factored_state_follows_its_parameter",
    "a_zero_redundancy_optimizer_resumes_on_other_ranks",
    "a_kept_state_dict_reaches_what_fsdp_has_gathered",
    "a_fill_tells_autograd",
    "devices_are_staged",
    "smollm2",
]


@pytest.fixture(scope="module")
def passed(tmp_path_factory):
    require("torch"), require("safetensors")
    checks = CHECKS if os.environ.get("TENSORWIRE_CHECKPOINT") else CHECKS[:-1]
    script = Path(__file__).with_name("dtensor_job.py")
    return torchrun(7, script, tmp_path_factory.mktemp("job"), *checks).split()


@pytest.mark.parametrize("check", CHECKS)
def test_four_trainers_and_three_workers(passed, check):
    if check == "smollm2" and not os.environ.get("TENSORWIRE_CHECKPOINT"):
        lacking("SmolLM2's model.safetensors in TENSORWIRE_CHECKPOINT")
    assert check in passed


def test_a_strided_shard_is_what_fsdp_cuts_from_a_tensor_parallel_shard(torch):
    def chunk(indices, count, index):
        return [*indices.chunk(count), *[indices[:0]] * count][index]

    for extent in range(1, 30):
        for dp, tp in [(2, 2), (4, 2), (2, 3), (3, 4)]:
            for d, t in [(d, t) for d in range(dp) for t in range(tp)]:
                runs = held_runs(extent, [Cut(dp, d, split_factor=tp), Cut(tp, t)])
                expected = chunk(chunk(torch.arange(extent), tp, t), dp, d)
                assert [index for run in runs for index in run] == expected.tolist()


def test_a_killed_run_resumes_on_other_ranks_with_the_same_losses(torch, tmp_path):
    script = Path(__file__).with_name("fsdp_training.py")

    def losses(size, folder, *arguments, **options):
        lines = torchrun(size, script, tmp_path / folder, *arguments, **options).splitlines()
        return {int(step): float(loss) for step, loss in map(str.split, lines)}

    whole = losses(2, "whole")
    before, after = losses(2, "run", 6, status=1), losses(3, "run")
    assert before == {step: whole[step] for step in range(7)}
    assert after == pytest.approx({step: whole[step] for step in range(6, 12)}, rel=1e-12)


RESTARTED = """
import os, tensorwire.distributed as dist
for _ in range(2):
    with dist.join() as job:
        counts = job.all_gather(os.environ["TORCHELASTIC_RESTART_COUNT"])
if counts == ["0", "0"]:
    raise SystemExit(1)
if job.rank == 0:
    print(*counts)
"""


def test_ranks_join_again_after_a_restart_without_a_process_group(torch, tmp_path):
    (tmp_path / "rank.py").write_text(RESTARTED)
    assert torchrun(2, tmp_path / "rank.py", restarts=1) == "1 1\n"


@pytest.mark.parametrize("name", ["distributed.md", "checkpoints.md"])
def test_the_manual_runs(torch, tmp_path, name):
    page = (REPOSITORY / "docs" / name).read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "manual.py").write_text("\n".join([*blocks, "print('done', end='')"]))
    assert torchrun(4, "manual.py", cwd=tmp_path) == "done" * 4
