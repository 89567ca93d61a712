"""The example of live weights, with a real model: two FSDP2 trainers, and workers that follow."""

import re
import sys
from pathlib import Path

import tensorwire as tw
import tensorwire.distributed as twd
from launch import isolated, lacking
from support import REPOSITORY, python, require


def test_workers_follow_a_real_run_through_a_kill(torch, tmp_path):
    transformers, hub = require("transformers"), require("huggingface_hub")
    try:
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
            folder = Path(hub.hf_hub_download("EleutherAI/pythia-14m", name)).parent
    except OSError:
        lacking("a download of EleutherAI/pythia-14m")
    script = Path(__file__).with_name("live_example.py")
    lines = map(str.split, isolated([sys.executable, script, folder, tmp_path]).splitlines())
    sizes = {(name, int(version)): int(size) for name, version, size in lines}
    assert {*sizes} == {(name, step) for name in ("whole", "columns") for step in (1, 2, 3, 4)}
    # The restarted worker gets version 3 whole. All else after the first is a small delta.
    for name, step in sizes:
        is_whole = step == 1 or (name, step) == ("whole", 3)
        assert (sizes[name, step] > sizes[name, 1] / 10) == is_whole, sizes

    def load(name, dtype):
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        with twd.join(0, 1) as job:
            twd.load(job, tmp_path / name, into=model)
        return model

    trained = {
        name: it.bfloat16() for name, it in load("trained", torch.float32).state_dict().items()
    }
    torch.testing.assert_close(
        load("columns", torch.bfloat16).state_dict(), trained, rtol=0, atol=0
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    served = tw.load(tmp_path / "logits.twr")
    assert not torch.equal(model(served["tokens"]).logits, served["logits"])
    model.load_state_dict(trained)
    assert torch.equal(model(served["tokens"]).logits, served["logits"])


def test_the_manual_runs(torch, tmp_path):
    blocks = re.findall(
        r"```python\n(.*?)```", (REPOSITORY / "docs/live.md").read_text(), re.DOTALL
    )
    assert python("\n".join([*blocks, "print('done', end='')"]), cwd=tmp_path) == b"done"
