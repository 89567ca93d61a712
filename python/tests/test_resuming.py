"""Runs that save in the background, are killed, and go on with another number of ranks."""

import os
from pathlib import Path

import pytest

from launch import torchrun

SCRIPT = Path(__file__).with_name("killed_training.py")
KILLS = int(os.environ.get("TENSORWIRE_KILLS", "1"))


def check_resumes(way, root, whole_root, launch=torchrun):
    def losses(size, *arguments, **options):
        lines = launch(size, SCRIPT, way, *arguments, **options).splitlines()
        return {int(step): float(loss) for step, loss in map(str.split, lines)}

    runs = [losses(2 + kill % 2, root, 10**6, kill, status=1) for kill in range(KILLS)]
    steps = max(runs[-1]) + 3
    runs.append(losses(2 + KILLS % 2, root, steps))
    whole = losses(1, whole_root, steps)
    for before, run in zip([{-1: 0}, *runs], runs, strict=False):
        # At most the save in flight and the step after it are lost.
        assert max(before) - 1 <= min(run) <= max(before) + 1
        assert run == pytest.approx({step: whole[step] for step in run}, rel=1e-9)
    return steps


@pytest.mark.parametrize("way", ["checkpointer", "dcp"])
def test_a_killed_run_resumes_with_the_same_losses(torch, tmp_path, way):
    steps = check_resumes(way, tmp_path / "run", tmp_path / "whole")
    if way == "checkpointer":
        assert set(os.listdir(tmp_path / "run")) == {f"step-{steps - n}" for n in (1, 2)}
