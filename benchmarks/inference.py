"""The pretrained examples beside PyTorch eager: python benchmarks/inference.py

Both run the examples' own source, in eager mode, and their results are compared before they are timed.
"""

import argparse
import importlib
import statistics
import sys
from pathlib import Path
from typing import Any

from harness import Contender, processor, speedup, take_turns

LIBRARIES = ("gradwell", "torch")
PROMPT_TOKENS, NEW_TOKENS = 128, 32
WORKLOADS = {
    f"GPT-2, a prompt of {PROMPT_TOKENS}": ("gpt2", "prompt", 1),
    f"GPT-2, {NEW_TOKENS} new tokens": ("gpt2", "generate", 1),
    "ResNet-18, batch 1": ("resnet18", "classify", 1),
    "ResNet-18, batch 16": ("resnet18", "classify", 16),
}


def prepare(state: dict[str, Any], library: str, source: str | None, name: str, task: str, batch: int) -> Any:
    import numpy as np

    framework = importlib.import_module(library)
    if not state:
        sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
        for module in ("", ".nn", ".utils.data"):  # what the examples import
            sys.modules[f"gradwell{module}"] = importlib.import_module(library + module)
    example = importlib.import_module(name)
    model, random = example.load(source or example.MODEL), np.random.default_rng(0)
    tokens = framework.from_numpy(random.integers(10_000, size=(batch, PROMPT_TOKENS)))
    images = framework.from_numpy(random.standard_normal((batch, 3, 224, 224), np.float32))
    steps = {
        "prompt": lambda: model(tokens, model.new_cache(batch, PROMPT_TOKENS)),
        "generate": lambda: list(example.generate(model, [464, 1266, 835, 284], NEW_TOKENS)),
        "classify": lambda: model(images),
    }
    state["step"] = framework.no_grad()(steps[task])
    return np.asarray(state["step"]())


def main() -> None:
    import numpy as np

    import gradwell as gw

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, gw.get_num_threads()}))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--gpt2", help="a folder with the model's files, in place of the Hugging Face Hub")
    parser.add_argument("--resnet18", help="likewise")
    options = parser.parse_args()
    for threads in options.threads:
        environment = dict.fromkeys(
            ["GRADWELL_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(threads)
        )
        contenders = {library: Contender(environment) for library in LIBRARIES}
        print(f"\n{processor()}; threads: {threads}")
        print(f"{'':26}{'Gradwell':>10}{'PyTorch':>10}{'speed-up':>10}   (ms)")
        for title, (name, *task) in WORKLOADS.items():
            source = getattr(options, name)
            results = [
                each.call(prepare, library, source, name, *task) for library, each in contenders.items()
            ]
            np.testing.assert_allclose(*results, rtol=0, atol=1e-3)
            ours, theirs = take_turns(contenders, options.rounds, 0.5).values()
            medians = "".join(f"{1e3 * statistics.median(each):10.1f}" for each in (ours, theirs))
            print(f"{title:26}{medians}{speedup(ours, theirs):10.2f}")
        for contender in contenders.values():
            contender.close()


if __name__ == "__main__":
    main()
