"""What a kernel can't do is refused with the user's line, the text underlined, and a repair."""

import numpy as np
import pytest

from gradwell.compiler.errors import KernelError
from tests.compiler.running import load_source, users

PRELUDE = """\
import collections, fractions, itertools, types
import numpy as np
from gradwell.compiler.language import parallel
TABLE = np.zeros(3)
CONFIG = types.SimpleNamespace(table=TABLE)
HALF, QUEUE, ENDLESS = fractions.Fraction(1, 2), collections.deque([1]), itertools.count()
def forever(n): return forever(n + 1) + 1
def sometimes(n):
    if n: return 1
def maximum(a, b): return a - b
def step(x, n):
"""

# The body, with the text to underline between guillemets, and a part of the message.
REFUSED = [
    ("hits = []\n«hits.append»(n)", "a list can't grow"),
    ("hits = []\n«hits += [n]»", "a list can't grow"),
    ("hits = (0,)\n«hits[0]» = n", "can't be assigned"),
    ("y = «{1: n}»", "Dict"),
    ("y = «{n}»", "Set"),
    ("x[0] = [(«y := k») for k in (1, 2)][0]", "NamedExpr"),
    ("«yield n»", "Yield"),
    ("«try:»\n    pass\nfinally:\n    pass", "`try`"),
    ("«with n:»\n    pass", "`with`"),
    ("«import os»", "`import`"),
    ("«global TABLE»", "`global`"),
    ("«del n»", "`del`"),
    ("«class A: pass»", "`class`"),
    ("«match n:»\n    case 1: pass", "`match`"),
    ("«while n:»\n    pass\nelse:\n    pass", "`while`"),
    ("«raise KeyError('k')»", "can raise only"),
    ("«raise ValueError(f'{n:{n}}')»", "a format must be known"),
    ("«raise ValueError(f'{x}')»", "can't show a whole tensor"),
    ("«CONFIG.size» = n", "can assign only"),
    ("«print(CONFIG)»", "can't show a SimpleNamespace"),
    ("«print(n, file=1)»", "only to `sys.stdout`"),
    ("print(«'%s' % (n,)»)", "can't format run-time"),
    ("y = «f'{n}' == '1'»", "can only be printed or raised"),
    ("x[0] = «np.sum(x)»", "`sum` can't be called"),
    ("x[0] = «x.sum»()", "`.sum` isn't available"),
    ("y = «x + 1»", "single elements"),
    ("y = «n @ n»", "this operator"),
    ("y = «x[1:]»", "integer indices"),
    ("y = «x[0, 0]»", "integer indices"),
    ("y = «x[n / 2]»", "must be an integer"),
    ("y = «x[2**64]»", "must fit in 64 bits"),
    ("y = «n < 2**63»", "doesn't fit in int64"),
    ("y = «x[n > 1]»", "a bool index is a mask"),
    ("y = «~(n > 1)»", "`~` of a bool"),
    ("y = (k for k in (1, 2))\nx[0] = sum(«y»)", "is a generator"),
    ("def bump():\n    x[0] = 5\n    return 1\n«x[0] += bump()»", "writes to the same tensor"),
    ("y = «n[0]»", "can't be indexed"),
    ("y = «x[0] & 1»", "needs integers"),
    ("y = «n + 'text'»", "expected a number"),
    ("y = «n is 1 + n»", "`is` can't compare"),
    ("«a, b» = n, n, n", "can't unpack 3 values"),
    ("«if x:»\n    pass", "neither true nor false"),
    ("y = «x.dtype == np.float64»", "a dtype can be compared only"),
    ("for v in «zip(x, [1, 2])»:\n    pass", "a list can't be part"),
    ("for v in «enumerate(parallel(n))»:\n    pass", "has no order"),
    ("y = «round(x[0], 2)»", "only to whole numbers"),
    ("y = «max(x[0], 1, key=abs)»", "takes no keyword"),
    ("y = «np.zeros(3)»", "`zeros` can't be called"),
    ("y = «x[0].item»()", "`.item` isn't available"),
    ("y = «[k for k in range(n)]»", "known at compile time"),
    ("y = «[k for k in (1, 2) if k < n]»", "depend on data"),
    ("y = «[k for k in range(10**9)]»", "the limit is 16,384"),
    ("«for v in ENDLESS:»\n    pass", "can't compute with it"),
    ("x[0] = «float(HALF)»", "can't compute with it"),
    ("x[0] = «QUEUE[0]»", "can't compute with it"),
    ("x[0] = «TABLE»[0]", "array from outside"),
    ("x[0] = len(«CONFIG.table»)", "array from outside"),
    ("é = «missing»", "`missing` isn't defined"),
    ("y = «sometimes(n)»", "on some paths only"),
    ("if n:\n    y = 1\nx[0] = «y»", "`y` may be unset"),
    ("for k in range(n):\n    y = 1\nx[0] = «y»", "`y` may be unset"),
    ("for k in (1, 2):\n    if n: continue\n    y = 1\nx[0] = «y»", "`y` may be unset"),
    ("if n:\n    y = 1\nfor k in (1,):\n    if n > 1: continue\n    y = 2\nx[0] = «y»", "`y` may be unset"),
    (
        "y = 0\nfor k in range(n):\n    if k: y = (1, 2)\n    if k > 1: continue\n    y = 3\nx[0] = «y»",
        "one path",
    ),
    ("y = 1\nif n:\n    y = (1, 2)\nx[0] = «y»", "is tuple of 2 on one path and int on another"),
    ("y = «n if n else None»", "int64 on one path and None on another"),
    ("y = 0\nfor i in parallel(n):\n    x[i] = «y»\n    y = i", "from one parallel iteration to another"),
    ("y = 0\nfor i in parallel(n):\n    «y» += i\n    x[i] = y", "from one parallel iteration to another"),
    ("y = 0\nfor i in parallel(n):\n    y = i\nx[0] = «y»", "or out of the loop"),
    ("y = 0\nfor i in parallel(n):\n    y = maximum(«y», i)", "from one parallel iteration to another"),
    ("for i in parallel(n):\n    «break»", "can't be left early"),
    ("for i in parallel(n):\n    «return»", "can't be left early"),
]


def refusal(tmp_path, body):
    indented = "".join(f"    {line}\n" for line in body.splitlines())
    function = load_source(tmp_path / "sim.py", PRELUDE + indented.replace("«", "").replace("»", ""))["step"]
    with pytest.raises(KernelError) as raised:
        users(function)(np.zeros(3), 2)
    return str(raised.value)


@pytest.mark.parametrize(("body", "problem"), REFUSED)
def test_a_refusal_shows_the_line_and_a_repair(tmp_path, body, problem):
    first, source, underline, repair = refusal(tmp_path, body).splitlines()
    before, marked, after = body.replace("»", "«").split("«")
    line = PRELUDE.count("\n") + before.count("\n") + 1
    assert first.startswith(f"sim.py:{line} in `step`: ") and problem in first
    start = before.rpartition("\n")[2].lstrip()
    assert source == " " * 8 + start + marked + after.partition("\n")[0]
    assert underline == " " * (8 + len(start)) + "^" * len(marked)
    assert repair.endswith(".")


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("return n", "can't return a value"),
        ("forever(n)", "in `forever`: calls are inlined"),
        (
            "y = 0\ndef peek(): return y\nfor i in parallel(n):\n    y += 1\n    x[i] = peek()",
            "`y` is read while",
        ),
        ("sometimes()", "missing a required argument"),
    ],
)
def test_a_refusal_outside_the_statement_names_its_cause(tmp_path, body, problem):
    assert problem in refusal(tmp_path, body)


@pytest.mark.parametrize("file", ["<string>", "notes.md"])
def test_a_function_without_source_is_refused(tmp_path, monkeypatch, file):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.md").write_text("This isn't Python.\n")
    namespace = {}
    exec(compile("def step(x):\n    x[0] = 1", file, "exec"), namespace)
    with pytest.raises(KernelError, match="compiled from its source"):
        users(namespace["step"])(np.zeros(1))
