"""Import time beside PyTorch's, and the demo from a cold and a warm cache: python benchmarks/startup.py"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import processor, speedup

import gradwell


def import_seconds(library: str) -> float:
    code = f"import time; start = time.perf_counter(); import {library}; print(time.perf_counter() - start)"
    return float(subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout)


def main() -> None:
    print(processor())
    # pip does this for a wheel, as it did for PyTorch, but not for an editable install.
    compileall.compile_dir(Path(gradwell.__file__).parent, quiet=1)
    ours, theirs = zip(*((import_seconds("gradwell"), import_seconds("torch")) for _ in range(7)))
    medians = f"Gradwell {statistics.median(ours):.2f} s, PyTorch {statistics.median(theirs):.2f} s"
    print(f"import: {medians}, a share of {1 / speedup(ours, theirs):.2f}")
    with tempfile.TemporaryDirectory() as folder:
        for cache in ("cold", "warm"):
            start = time.perf_counter()
            command = [sys.executable, "-m", "gradwell", "demo", "--out", folder]
            environment = {**os.environ, "GRADWELL_CACHE_DIR": folder}
            output = subprocess.run(
                command, env=environment, check=True, capture_output=True, text=True
            ).stdout
            print(f"demo, {cache} cache: {time.perf_counter() - start:.1f} s, {output.splitlines()[-1]}")


if __name__ == "__main__":
    main()
