"""Training scripts that were written for PyTorch, run with only their imports changed."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import gradwell as gw
from tests.programs.supplied import supply_draws

SCRIPTS = {path.stem: path for path in sorted((Path(__file__).parent / "scripts").glob("*.py"))}
ALWAYS = ("graph_attention", "private_sgd")


def ported(source):
    source = re.sub(r"^import torch$", "import gradwell as torch", source, flags=re.MULTILINE)
    return re.sub(r"^(import|from) torch\b", r"\1 gradwell", source, flags=re.MULTILINE)


def run(m, path, source):
    """The numbers that the script takes out of tensors, and the gradients at each step of an optimiser."""
    numbers, steps, item = [], [], m.Tensor.item

    def noted_item(tensor):
        if sys._getframe(1).f_code.co_filename == str(path):
            numbers.append(item(tensor))
        return item(tensor)

    def noting(step):
        def noted_step(optimizer, *arguments):
            result = step(optimizer, *arguments)
            grads = [each.grad for group in optimizer.param_groups for each in group["params"]]
            steps.append([None if each is None else each.numpy(force=True).copy() for each in grads])
            return result

        return noted_step

    with pytest.MonkeyPatch.context() as patch:
        supply_draws(m, patch)
        patch.setattr(m.Tensor, "item", noted_item, raising=False)
        classes = [getattr(m.optim, name) for name in set(re.findall(r"optim\.([A-Z]\w+)", source))]
        for optimizer, step in [(each, each.step) for each in classes]:
            patch.setattr(optimizer, "step", noting(step))
        exec(compile(source, str(path), "exec"), {"__name__": "__main__"})
    return numbers, steps


def pytest_generate_tests(metafunc):
    metafunc.parametrize("name", SCRIPTS if metafunc.config.getoption("--sweep") else ALWAYS)


def test_losses_and_gradients_are_pytorchs(name):
    source = SCRIPTS[name].read_text()
    losses, steps = run(torch, SCRIPTS[name], source)
    our_losses, our_steps = run(gw, SCRIPTS[name], ported(source))
    assert len(losses) >= 3 and len(steps) >= 3 and np.isfinite(losses).all()
    np.testing.assert_allclose(our_losses, losses, rtol=1e-4, atol=1e-6)
    for ours, theirs in zip(our_steps, steps, strict=True):
        assert [each is None for each in ours] == [each is None for each in theirs]
        # Relative to the step's largest gradient, since some are zero but for rounding.
        largest = max(np.abs(each).max() for each in theirs if each is not None)
        assert largest > 0
        for got, wanted in zip(ours, theirs):
            if wanted is not None:
                np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-4 * largest, strict=True)
