"""The manual's recipe for Lightning, with the real package."""

import re

from support import REPOSITORY, python, require_installed

RUN = """
import pathlib, sys, lightning, tensorwire, torch

class Model(lightning.LightningModule):
    def __init__(self, data=pathlib.Path("data"), dtype=torch.float32):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(3, 1)

    def training_step(self, batch):
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 0.1)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

def fit(seed, epochs, **options):
    torch.manual_seed(seed)
    quiet = dict(logger=False, enable_progress_bar=False, enable_model_summary=False)
    trainer = lightning.Trainer(max_epochs=epochs, plugins=[TensorwireIO()], **quiet)
    batches = torch.utils.data.DataLoader(torch.arange(24.0).view(8, 3), 2)
    trainer.fit(model := Model(), batches, **options)
    return model.layer.weight, trainer.checkpoint_callback.best_model_path

whole, _ = fit(0, 4)
_, halfway = fit(0, 2)
assert tensorwire.load(halfway)["hyper_parameters"]["data"] == pathlib.Path("data")
print(torch.equal(fit(1, 4, ckpt_path=halfway)[0], whole))
"""


def test_a_run_resumes_with_the_same_weights(tmp_path):
    require_installed("lightning")
    page = "".join(path.read_text() for path in (REPOSITORY / "docs").glob("*.md"))
    (recipe,) = (it for it in re.findall(r"```python\n(.*?)```", page, re.S) if "lightning" in it)
    assert python(recipe + RUN, cwd=tmp_path) == b"True\n"
