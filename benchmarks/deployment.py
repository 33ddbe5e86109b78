"""Exported models beside ONNX Runtime and LiteRT: python benchmarks/deployment.py [MODEL ...]

On all threads Gradwell runs a loaded model, and on one it runs a native library. Each runtime is called from
Python with arrays, and the results are compared before they are timed.
"""

import argparse
import ctypes
import statistics
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
from harness import Contender, processor, speedup, take_turns

MODELS, BATCHES, TOKENS = ("mlp", "resnet18", "minilm"), (1, 32), 128
PEERS = ("ONNX Runtime", "LiteRT")


def export(_: dict[str, Any], name: str, folder: Path) -> tuple[dict[str, Path], list[int]]:
    """A file for each runtime, and the shape of one example's result."""
    from huggingface_hub import hf_hub_download

    import gradwell as gw
    from gradwell import nn

    suffixes = {"loaded": ".gwm", "native": ".so", "ONNX Runtime": ".onnx", "LiteRT": ".tflite"}
    files = {runtime: folder / (name + suffix) for runtime, suffix in suffixes.items()}
    published = {}
    if name == "minilm":  # both read the file as it is published
        path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
        model, published = gw.deploy.load(path), {"loaded": path, "ONNX Runtime": path}
    elif name == "resnet18":
        sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
        import resnet18

        model = resnet18.load()
    else:
        gw.manual_seed(0)
        layers = nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
        model = nn.Sequential(*layers)
    examples = {key: gw.from_numpy(each) for key, each in inputs_of(name, 1).items()}
    specs = [gw.TensorSpec(("batch", *x.shape[1:]), x.dtype, key) for key, x in examples.items()]
    for runtime in files.keys() - published.keys():
        gw.deploy.export(model, specs, files[runtime])
    return files | published, list(model(*examples.values()).shape[1:])


def inputs_of(name: str, batch: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    if name == "minilm":
        tokens = random.integers(1000, 20_000, (batch, TOKENS))
        return {"input_ids": tokens, "attention_mask": tokens * 0 + 1, "token_type_ids": tokens * 0}
    return {"x": random.standard_normal((batch, 784) if name == "mlp" else (batch, 3, 224, 224), np.float32)}


def _native(path: Path, arrays: list[np.ndarray], shape: list[int]) -> Callable[[], Any]:
    library, batch = ctypes.CDLL(str(path)), ctypes.c_int64(len(arrays[0]))
    measure, run = (getattr(library, f"{path.stem}_{each}") for each in ("workspace_bytes", "run"))
    measure.restype = ctypes.c_int64
    room, out = np.empty(measure(batch) + 64, np.uint8), np.empty((batch.value, *shape), np.float32)
    *buffers, workspace = (
        each.ctypes.data_as(ctypes.c_void_p) for each in (*arrays, out, room[-room.ctypes.data % 64 :])
    )

    def step() -> np.ndarray:
        if run(*buffers, batch, workspace):
            raise RuntimeError(f"{path.name} failed.")
        return out

    return step


def _litert(path: Path, inputs: dict[str, np.ndarray], threads: int) -> Callable[[], Any]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    given = [(each["index"], x) for each, x in zip(interpreter.get_input_details(), inputs.values())]
    for index, x in given:
        interpreter.resize_tensor_input(index, x.shape)
    interpreter.allocate_tensors()
    result = interpreter.get_output_details()[0]["index"]

    def step() -> np.ndarray:
        for index, x in given:
            interpreter.set_tensor(index, x)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return step


def prepare(
    state: dict[str, Any], runtime: str, path: Path, name: str, batch: int, shape: list[int], threads: int
) -> np.ndarray:
    inputs = inputs_of(name, batch)
    arrays = list(inputs.values())
    if runtime == "loaded":
        import gradwell as gw

        gw.set_num_threads(threads)
        model = gw.deploy.load(path)
        state["step"] = lambda: model(*arrays)
    elif runtime == "native":
        state["step"] = _native(path, arrays, shape)
    elif runtime == "LiteRT":
        state["step"] = _litert(path, inputs, threads)
    else:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(str(path), options)
        state["step"] = lambda: session.run(None, inputs)[0]
    return np.asarray(state["step"]())


def compare(own: str, threads: int, exported: dict[str, Any], rounds: int) -> None:
    print(f"\nGradwell {own}; threads: {threads}")
    titles = "".join(f"{each:>14}" for each in ("Gradwell", *PEERS, *(f"over {each[:6]}" for each in PEERS)))
    print(f"{'(ms)':22}{titles}")
    ratios: list[list[float]] = []
    with ExitStack() as stack:
        contenders = {runtime: stack.enter_context(closing(Contender())) for runtime in (own, *PEERS)}
        for name, (files, shape) in exported.items():
            for batch in BATCHES:
                found, *others = (
                    each.call(prepare, runtime, files[runtime], name, batch, shape, threads)
                    for runtime, each in contenders.items()
                )
                for each in others:
                    np.testing.assert_allclose(found, each, rtol=1e-3, atol=1e-3)
                ours, *theirs = take_turns(contenders, rounds, 0.25).values()
                ratios.append([speedup(ours, each) for each in theirs])
                times = "".join(f"{1e3 * statistics.median(each):14.4g}" for each in (ours, *theirs))
                print(f"{f'{name}, batch {batch}':22}{times}" + "".join(f"{r:14.2f}" for r in ratios[-1]))
    means = "".join(f"{statistics.geometric_mean(each):14.2f}" for each in zip(*ratios))
    print(f"{'geometric mean':{22 + 14 * (1 + len(PEERS))}}{means}")


def main() -> None:
    import gradwell as gw

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"no model is named {', '.join(sorted(unknown))}")
    print(processor())
    with tempfile.TemporaryDirectory() as folder:
        with closing(Contender()) as exporter:
            exported = {name: exporter.call(export, name, Path(folder)) for name in options.models or MODELS}
        compare("loaded", gw.get_num_threads(), exported, options.rounds)
        compare("native", 1, exported, options.rounds)


if __name__ == "__main__":
    main()
