"""A save beside an optimizer that steps on another thread, and bumps no version counter."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensorwire as tw
from support import require

torch = require("torch")


def training():
    model = torch.nn.Linear(2, 2)
    model.bias.requires_grad_(False)
    model(torch.ones(2)).sum().backward()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    optimizer.step()
    return model, optimizer


def save_during(event, state):
    """Saves on a thread, which stops at its first write until this one has run `event`."""
    is_writing, is_over = threading.Event(), threading.Event()

    class Sink(io.RawIOBase):
        def write(self, data):
            is_writing.set()
            assert is_over.wait(30)
            return len(data)

    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(tw.save, {"first": torch.zeros(5 << 20), "then": state}, Sink())
        assert is_writing.wait(30)
        event()
        is_over.set()
        saving.result()


def test_a_step_during_a_save_fails_it_only_if_it_writes_to_what_is_saved():
    model, optimizer = training()
    for state in (model.state_dict(), optimizer):
        with pytest.raises(tw.MisuseError, match="changed while"):
            save_during(optimizer.step, state)
    save_during(optimizer.step, [model.weight.clone(), model.bias, torch.eye(2).to_sparse()])
    save_during(lambda: None, [model, optimizer])


def test_a_step_that_spans_a_whole_save_fails_it_unless_that_is_on_its_own_thread():
    model, optimizer = training()
    save_during(lambda: None, model)

    def closure():
        tw.dumps(model)
        with ThreadPoolExecutor(1) as pool, pytest.raises(tw.MisuseError, match="changed while"):
            pool.submit(tw.dumps, model).result()

    optimizer.step(closure)
