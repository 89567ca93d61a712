"""The manual's way from a pretrained model and back, with the real one."""

import os
import re
from pathlib import Path

from launch import lacking, torchrun
from support import REPOSITORY, require_installed

CHECK = """
trained = {name: it.full_tensor().bfloat16() for name, it in model.state_dict().items()}
if job.rank == 0:
    expected = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.bfloat16)
    before = expected(tokens).logits
    assert torch.equal(model.model.rotary_emb.inv_freq, expected.model.rotary_emb.inv_freq)
    for name, weight in expected.state_dict().items():
        torch.testing.assert_close(trained[name], weight, atol=1e-3, rtol=0.02)
    expected.load_state_dict(trained)
    logits = tuned(tokens).logits
    print(torch.equal(logits, expected(tokens).logits), torch.equal(logits, before))
job.leave()
torch.distributed.destroy_process_group()
"""


def test_smollm2_is_tuned_and_exported(tmp_path):
    require_installed("transformers")
    folder = Path(os.environ.get("TENSORWIRE_CHECKPOINT", "absent/model.safetensors")).parent
    if not (folder / "config.json").exists():
        lacking("SmolLM2's model.safetensors in TENSORWIRE_CHECKPOINT, beside its config.json")
    page = (REPOSITORY / "docs/hugging-face.md").read_text()
    (script,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "tune.py").write_text(script + CHECK)
    assert torchrun(2, "tune.py", folder, cwd=tmp_path) == "True False\n"
    assert len(list((tmp_path / "tuned").glob("*.safetensors"))) == 3
