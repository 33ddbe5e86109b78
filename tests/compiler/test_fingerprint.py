"""Whatever a user's kernel reads from outside, a change gives the new value and never a stale one."""

import importlib
import sys

import numpy as np
import pytest

from gradwell.compiler.errors import KernelError
from tests.compiler.running import users

PRELUDE = "import collections, dataclasses, enum, math, types, typing\nimport numpy as np\n"
PAIR = "class Pair(typing.NamedTuple):\n    {}\n"

# The definitions, the expression that the kernel stores, and the change.
CHANGES = [
    ("A = 1", "A", "A = 2"),
    ("A = 0.0", "math.copysign(1, A)", "A = -0.0"),
    ("A = np.float32(1)", "A", "A = np.float32(1.0000001)"),
    ("A = [1, [2]]", "A[1][0]", "A[1][0] = 3"),
    ("A = {'k': 1}", "A['k']", "A['k'] = 2"),
    ("A = collections.OrderedDict(k=1)", "A['k']", "A['k'] = 2"),
    ("D = {'k': 1}\nA = D.values()", "sum(A)", "D['k'] = 2"),
    ("D = {'k': 1}\nget = D.get", "get('k')", "D['k'] = 2"),
    ("A = {1, 2}", "3 in A", "A.add(3)"),
    ("A = b'a'", "A[0]", "A = b'b'"),
    ("A = slice(1)", "sum((1, 2)[A])", "A = slice(2)"),
    ("A = types.SimpleNamespace(b=types.SimpleNamespace(c=1))", "A.b.c", "A.b.c = 2"),
    ("A = types.ModuleType('settings')\nA.b = 1", "A.b", "A.b = 2"),
    ("class A:\n    b = 1", "A.b", "A.b = 2"),
    ("class C:\n    d = 1\n    b = property(lambda self: self.d)\nA = C()", "A.b", "A.d = 2"),
    ("class C:\n    d = 1\n    def f(self): return self.d\nA = C()", "A.f()", "A.d = 2"),
    ("D = {'b': 1}\nclass C:\n    def __getattr__(self, n): return D[n]\nA = C()", "A.b", "D['b'] = 2"),
    ("@dataclasses.dataclass\nclass C:\n    b: int\nA, B = C(1), C(1)", "A == B", "B.b = 2"),
    ("Mode = enum.Enum('Mode', 'ON OFF')\nA = Mode.ON", "A == Mode.ON", "A = Mode.OFF"),
    ("Mode = enum.IntEnum('Mode', 'ON OFF')\nA = Mode.ON", "A + 1", "A = Mode.OFF"),
    (PAIR.format("a: int = 1"), "Pair().a", PAIR.format("a: int = 2")),
    (PAIR.format("a: int; b: int"), "Pair(1, 2).a", PAIR.format("b: int; a: int")),
    ("f, g = (lambda: 1), (lambda: 2)", "f()", "f = g"),
    ("f, g = (lambda: lambda: -1), (lambda: lambda: 1 + 1)", "f()()", "f = g"),
    ("f, g = (lambda: lambda: -1)(), (lambda: lambda: 1 + 1)()", "f()", "f = g"),
    ("def f(a=1): return a", "f()", "f.__defaults__ = (2,)"),
    ("def f(*, a=1): return a", "f()", "f.__kwdefaults__['a'] = 2"),
    ("A = 1\ndef f(): return [A for _ in (1,)][0]", "f()", "A = 2"),
    ("def make(a): return lambda: a\nf = make(1)", "f()", "f.__closure__[0].cell_contents = 2"),
    ("f = math.floor", "f(1.5)", "f = math.ceil"),
    ("", "min(1, 2)", "min = max"),
]


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a module that can be imported."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(name, text):
        (tmp_path / f"{name}.py").write_text(text)
        importlib.invalidate_caches()

    yield write
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


def result(function):
    out = np.zeros(1)
    function(out)
    return out[0]


@pytest.mark.parametrize(("definitions", "expression", "change"), CHANGES)
def test_a_changed_value_is_compiled_again(write, definitions, expression, change):
    write("reader", f"{PRELUDE}{definitions}\ndef read(out):\n    out[0] = {expression}\n")
    module = importlib.import_module("reader")
    kernel, before = users(module.read), result(module.read)
    assert result(kernel) == before
    exec(change, vars(module))
    assert result(kernel) == result(module.read) != before


def test_a_reloaded_function_in_another_file_is_compiled_again(write):
    write("physics", "def force(): return 3 + 1\n")
    write("reader", "import physics\ndef read(out):\n    out[0] = physics.force()\n")
    kernel = users(importlib.import_module("reader").read)
    assert result(kernel) == 4
    write("physics", "def force(): return 3 - 1  # edited\n")
    assert result(kernel) == 4
    importlib.reload(sys.modules["physics"])
    assert result(kernel) == 2


def test_a_file_edited_before_the_first_call_never_gives_the_new_answer(write):
    write("physics", "def force(a): return a + 1\n")
    write("reader", "import physics\ndef read(out):\n    out[0] = physics.force(3)\n")
    kernel = users(importlib.import_module("reader").read)
    write("physics", "def force(a): return a - 1\n")
    with pytest.raises(KernelError, match=r"physics\.py has changed since `force` was defined"):
        result(kernel)


def test_a_module_that_computes_its_attributes_is_refused(write):
    write("settings", "def __getattr__(name):\n    if name != 'rate': raise AttributeError\n    return 1\n")
    write("reader", "import settings\ndef read(out):\n    out[0] = settings.rate\n")
    with pytest.raises(KernelError, match="computes `rate` on demand"):
        result(users(importlib.import_module("reader").read))


def test_attributes_that_the_kernel_never_reads_may_be_broken():
    class Settings:
        rate = 2
        shape = property(lambda self: 1 // 0)

    settings = Settings()

    def read(out):
        out[0] = settings.rate * out.shape[0] if settings.rate else later

    assert result(users(read)) == 2
    later = 1


def test_endless_attributes_are_refused():
    class Node:
        value = 1
        left = right = property(lambda self: Node())

    root = Node()

    def read(out):
        out[0] = root.left.right.value

    with pytest.raises(KernelError, match="more than 1,000 Python objects"):
        result(users(read))
