"""Calls a native export through ctypes, with guard bytes around every buffer and the workspace."""

import ctypes
import itertools
from dataclasses import replace

import numpy as np

import gradwell as gw
from gradwell.compiler.target import host_targets
from gradwell.deploy.freezing import freeze
from gradwell.deploy.native import write_for
from gradwell.deploy.native.machines import machine_for
from gradwell.graph.symbols import substitute

MACHINE = machine_for(None, ".o")
SUFFIX = MACHINE.suffixes[0]
# The widths of an export that this machine runs, fastest first.
WIDTHS = {
    each.name.split("/")[1]: each for each in MACHINE.targets if each.name.split("/")[1] in host_targets()
}

_GUARD, _FILL = 256, 0xFF  # as a float, the fill is NaN
_numbers = itertools.count()  # a path that was loaded before would give the old library


class Guarded:
    """Memory that is aligned to `alignment` and to nothing more."""

    def __init__(self, size, alignment):
        self._whole = np.full(size + 2 * _GUARD + 2 * alignment, _FILL, np.uint8)
        self._start = _GUARD + (alignment - self._whole.ctypes.data - _GUARD) % (2 * alignment)
        self.bytes = self._whole[self._start : self._start + size]
        self.address = self._whole.ctypes.data + self._start

    def is_intact(self):
        around = self._whole[: self._start], self._whole[self._start + len(self.bytes) :]
        return all((each == _FILL).all() for each in around)


class Library:
    """`width` is one of `WIDTHS`, or "all". By default it is the fastest alone, which is quicker to make."""

    def __init__(self, model, specs, folder, width=None, example_sizes=None):
        self.frozen = freeze(model, specs, example_sizes)
        self.path = folder / f"export{next(_numbers)}" / f"libmodel{SUFFIX}"
        self.path.parent.mkdir()
        targets = MACHINE.targets if width == "all" else (WIDTHS[width or next(iter(WIDTHS))],)
        write_for(replace(MACHINE, targets=targets), self.frozen, self.path)
        loaded, sizes = ctypes.CDLL(str(self.path)), [ctypes.c_int64] * len(self.frozen.sizes)
        buffers = [ctypes.c_void_p] * (len(self.frozen.inputs) + len(self.frozen.outputs))
        self.workspace_bytes = ctypes.CFUNCTYPE(ctypes.c_int64, *sizes)(("model_workspace_bytes", loaded))
        self.run = ctypes.CFUNCTYPE(ctypes.c_int32, *buffers, *sizes, ctypes.c_void_p)(("model_run", loaded))

    def sizes_of(self, arrays):
        pairs = (zip(spec.shape, array.shape) for spec, array in zip(self.frozen.inputs, arrays, strict=True))
        found = dict(itertools.chain(*pairs))
        return [found[name] for name in self.frozen.sizes]

    def attempt(self, *arrays):
        """The return code, and the outputs."""
        sizes = self.sizes_of(arrays)
        values = {symbol.serial: size for symbol, size in zip(self.frozen.sizes.values(), sizes)}
        layouts = [each.layout for each in self.frozen.body.outputs]
        shapes = [[max(substitute(size, values), 0) for size in each.shape] for each in layouts]
        blanks = [np.empty(shape, each.dtype.numpy) for shape, each in zip(shapes, layouts)]
        buffers = [Guarded(each.nbytes, each.dtype.alignment) for each in (*arrays, *blanks)]
        for buffer, array in zip(buffers, arrays):
            buffer.bytes[:] = np.frombuffer(array.tobytes(), np.uint8)
        workspace = Guarded(max(self.workspace_bytes(*sizes), 0), 64)
        code = self.run(*[each.address for each in buffers], *sizes, workspace.address)
        assert all(each.is_intact() for each in (*buffers, workspace))
        assert all(buffer.bytes.tobytes() == array.tobytes() for buffer, array in zip(buffers, arrays))
        made = zip(buffers[len(arrays) :], blanks)
        return code, [buffer.bytes.view(blank.dtype).reshape(blank.shape) for buffer, blank in made]

    def __call__(self, *arrays):
        code, outputs = self.attempt(*arrays)
        assert code == 0
        return outputs


def spec(*shape, dtype=gw.float32, name=None):
    return gw.TensorSpec(shape, dtype, name)
