"""The command's casts, statistics and Hugging Face folders, judged by PyTorch and transformers."""

import json
import subprocess
import sys

import numpy as np
import pytest

import tensorwire
from support import require

NARROW = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]


def command(*arguments):
    line = [sys.executable, "-m", "tensorwire", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=120, check=False)


def every_code(torch, dtype):
    return torch.arange(-(1 << 15), 1 << 15, dtype=torch.int16).view(dtype)


def hard_cases(torch):
    """Every 16-bit float; as wider ones, every tie between two of them, and its neighbours."""
    short = {str(t): every_code(torch, t) for t in (torch.bfloat16, torch.float16)}
    steps = [numbers[numbers.isfinite()].double().unique() for numbers in short.values()]
    ties = torch.cat([(numbers[1:] + numbers[:-1]) / 2 for numbers in steps])
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 1e-46, 5e-324, 65519.999, 3.4028234e38]
    wide = {}
    for dtype in (torch.float32, torch.float64):
        middle = ties.to(dtype)
        beside = [torch.nextafter(middle, middle * factor) for factor in (0, 2)]
        wide[str(dtype)] = torch.cat([middle, *beside, torch.tensor(special, dtype=dtype)])
    return short | wide


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float32", "float64", *NARROW])
def test_a_cast_gives_pytorchs_bits(torch, path, name):
    dtype = getattr(torch, name)

    def fits(numbers):
        # This type saturates, so its results do not show what was too large.
        is_small = numbers.double().abs() <= (464 if name == "float8_e4m3fn" else np.inf)
        return numbers[~numbers.isfinite() | is_small & numbers.to(dtype).double().isfinite()]

    state = {key: fits(numbers) for key, numbers in hard_cases(torch).items()}
    tensorwire.save(state, path, sync=False)
    assert command("convert", path, path, "--dtype", name).stderr == ""
    for key, found in tensorwire.load(path).items():
        assert found.dtype == dtype
        found, expected = found.double(), state[key].to(dtype).double()
        assert torch.equal(found.isnan(), expected.isnan()), key
        bits = [numbers[~numbers.isnan()].view(torch.int64) for numbers in (found, expected)]
        assert torch.equal(*bits), key


def test_statistics_are_numpys_and_a_nan_in_a_checkpoint_is_named(path, tmp_path):
    random = np.random.default_rng(0)
    state = {code: random.normal(9, 3, (37, 301)).astype(code) for code in ["f2", "f4", "f8", "i4"]}
    state["f4"][30, 7] = np.nan
    tensorwire.save(state, path, sync=False)
    command("shard", path, tmp_path / "ckpt", "--mesh", "tp=3", "--place", "*=shard:1")
    run = command("stats", tmp_path / "ckpt", "--json", "--check-finite")
    assert run.returncode == 1
    assert "'f4' is not finite: 1 NaN and 0 inf, first at [30, 7]" in run.stderr
    for name, array in state.items():
        finite = array[np.isfinite(array)].astype("f8")
        expected = {key: getattr(finite, key)() for key in ["min", "max", "mean", "std"]}
        expected |= {"zeros": (finite == 0).sum(), "nan": array.size - finite.size, "inf": 0}
        assert json.loads(run.stdout)["tensors"][name] == pytest.approx(expected, rel=1e-12)


def test_from_pretrained_loads_an_export(torch, path, tmp_path):
    transformers = require("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "vocab_size": 50}
    config = transformers.LlamaConfig(
        num_hidden_layers=2, num_attention_heads=2, tie_word_embeddings=True, **sizes
    )
    model, folder = transformers.LlamaForCausalLM(config), tmp_path / "exported"
    tensorwire.save({"model": model.state_dict(), "step": 7}, path, sync=False)
    config.save_pretrained(folder)
    expected = model.bfloat16().state_dict()
    for size, is_sharded in [("4kB", True), ("5GB", False)]:
        options = ["--root", "model", "--dtype", "bfloat16", "--max-shard-size", size]
        assert command("convert", path, folder, "--to", "hf", *options).returncode == 0
        assert (folder / "model.safetensors.index.json").exists() == is_sharded
        assert "lm_head" not in command("ls", folder).stdout
        loaded, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.bfloat16, output_loading_info=True, local_files_only=True
        )
        assert not any(report.values())
        torch.testing.assert_close(loaded.state_dict(), expected, rtol=0, atol=0)
