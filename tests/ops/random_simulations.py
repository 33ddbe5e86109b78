"""Writes random kernels to differentiate: several loops in a row, which overwrite and scatter into arrays.

They are smooth but for their branches, and each comparison is with a threshold that no exact value meets, so
rounding never decides a branch. Stored values are squashed, which keeps finite differences meaningful.
"""

import numpy as np

from tests.compiler.random_kernels import KernelWriter

FLOAT_ARRAYS = "x", "m", "u", "v", "grid", "bins", "totals"
MATHS = [f"math.{name}({{}})" for name in ("sin", "tanh", "atan")] + ["({} % 0.7719)"]
MATHS += [f"math.{name}(0.5 + ({{}}) ** 2)" for name in ("sqrt", "sqrt", "log")]
WIDTHS = {"m": 4, "grid": "grid.shape[1]"}


class SimulationWriter(KernelWriter):
    def __init__(self, seed):
        super().__init__(seed)
        self.lines = ["import math", "import gradwell as gw", "def squash(t): return 1.5 * t / (1 + t * t)"]
        self.anywhere = ["x", "m"]  # arrays of which any element may be read here
        self.own = []  # the elements of others that may be
        self.is_serial = False  # whether a value can pass through all n iterations

    def element(self, array, depth):
        if array in ("bins", "totals"):
            return f"{array}[{self.integer(depth - 1)} % {array}.shape[0]]"
        near = ["(i + 1) % n", "max(i - 1, 0)", "min(i + 2, n - 1)", "a[i]"] * ("i" in self.indices)
        row = self.pick(*near, *[self.position(array, depth) for _ in range(3)])
        if array not in WIDTHS:
            return f"{array}[{row}]"
        columns = ["j", "j - 1", "(j + 1) % grid.shape[1]"] * ("j" in self.indices and array == "grid")
        return f"{array}[{row}, {self.pick(*columns, 0, self.position(array, depth, 1))}]"

    def integer(self, depth=2):
        if depth <= 0:
            return super().integer(0)
        left, right = (lambda: self.integer(depth - 1),) * 2
        return self.pick(
            lambda: f"({left()} {self.pick('+', '-', '*')} {right()})",
            lambda: f"({left()} // {self.pick(2, 3, -2)})",
            lambda: f"int(a[{self.position('a', depth)}])",
            lambda: f"math.floor({self.float(depth - 1)} * 2 + 0.1371)",
            left,
        )()

    def float(self, depth=2):
        if depth <= 0:
            element = self.element(self.pick(*self.anywhere), 1 if self.random.random() < 0.5 else 0)
            return self.pick(*self.floats, *self.floats, *self.own, element, element, "0.75")
        left, right = (lambda: self.float(depth - self.pick(1, 1, 2)),) * 2
        return self.pick(
            lambda: f"({left()} {self.pick('+', '-')} {right()})",
            lambda: f"({left()} * {right()})",
            lambda: f"({left()} * {right()})",
            lambda: f"({left()} / (1.5 + ({right()}) ** 2))",
            lambda: f"({left()} * ({self.integer(depth - 1)} % 3 - 1))",
            lambda: self.pick(*MATHS).format(left()),
            lambda: f"{self.pick('min', 'max')}({left()}, {right()} + 0.0713)",
            lambda: f"abs({left()} - 0.0317)",
            lambda: f"({left()} if {self.condition(depth - 1)} else {right()})",
            lambda: f"({left()}, {right()})[{self.integer(depth - 1)} % 2]",
            lambda: "(math.sqrt({0}) if {0} > 0.1371 else -0.25)".format(self.float(0)),
            lambda: self.element(self.pick(*self.anywhere), depth),
            *(lambda f=f: f"{f}(a, x, m, n, {left()})[{self.pick(0, 1)}]" for f in self.functions),
        )()

    def condition(self, depth=2):
        simple = [
            lambda: f"({self.integer(min(depth, 1))} % 3 {self.pick('==', '!=')} 1)",
            lambda: f"({self.float(min(depth, 1))} {self.pick('<', '>')} {self.pick(0.1371, -0.2113)})",
        ]
        both = lambda: f"({self.condition(0)} {self.pick('and', 'or')} {self.condition(0)})"  # noqa: E731
        return self.pick(*simple, *simple, *[both] * (depth > 0))()

    def values(self):
        squash = self.pick("squash({})", "squash({})", "max(-1.1, min(0.6 * {}, 1.1))")
        return {
            "integer": f"{self.integer(1)} % 9",
            "float": squash.format(self.float(self.pick(1, 1, 2))),
            "index": self.integer(1),
        }

    def declare(self):
        for stem, names, first in [("c", self.integers, "integer"), *[("f", self.floats, "float")] * 2]:
            self.write(f"{(name := self.fresh(stem))} = {self.pick('0', *[self.values()[first]] * 3)}")
            names.append(name)

    def assignment(self, depth):
        first, second = self.random.sample(self.floats, 2)
        self.write(
            self.pick(
                f"{first} = {{float}}",
                f"{first} = 0.5 * {first} + 0.5 * {{float}}",
                f"{first} *= {{float}}",
                f"{first} += 0.25 * {{float}}",
                f"{first}, {second} = {second}, {{float}}",
                f"{self.pick(*self.integers)} = {{integer}}",
            ).format(**self.values())
        )

    def while_loop(self, depth):
        if self.random.random() < 0.5:
            return super().while_loop(depth)
        name = self.fresh("g")
        self.write(f"{name} = {self.values()['float']}")
        with self.suite(f"while {name} * {name} > 0.0317:", exits=self.loop_exits()):
            self.write(f"{name} *= 0.35 + 0.1 * {self.values()['float']}")
            self.write(f"{self.pick(*self.floats)} += 0.5 * {name}")
            self.statements(depth)

    def function(self):
        name = self.fresh("function")
        with self.suite(f"def {name}(a, x, m, n, p):", floats=["p"], exits=["return {float}, p"]):
            self.declare()
            self.statements(1)
            self.write(f"return {self.floats[1]}, {self.floats[2]} * p")
        self.functions.append(name)

    def outer_loop(self):
        mine, other = self.random.sample(["u", "v"], 2)
        shared = self.pick(
            [],
            ["bins[{index} % 7] += 0.1 * {float}", "bins[3] -= 0.1 * {float}"],
            [f"{other}[{self.pick('{index} % n', 'a[i]', 'i - 1', '(i + 1) % n')}] += 0.1 * {{float}}"] * 2,
            ["amount += {float} / n", "most = max(most, {float})", "scale *= 1 + {float} / (4 * n)"],
        )
        header, indices, own, exits = self.pick(
            ("for i in gw.parallel(n):", "i", [f"{mine}[i]"], ["continue"]),
            ("for i in gw.parallel(n):", "i", [f"{mine}[i]", "grid[i, 1]"], ["continue"]),
            ("for i, j in gw.parallel(n, grid.shape[1]):", "ij", ["grid[i, j]"], ["continue"]),
            ("for i in range(n):", "i", [f"{mine}[i]", "grid[i - 1, 0]"], ["continue", "break"]),
        )
        writes = [f"{each} {form} {{float}}" for each in own for form in ("=", "+= 0.5 *", "*=")]
        written = {each.split("[")[0] for each in writes + shared}
        if is_serial := "range" in header:
            writes += [f"{mine}[{{index}} % n] = {{float}}", "grid[{index} % n, 2] = {float}"]
        self.is_serial |= is_serial
        self.own, self.anywhere = own, [each for each in FLOAT_ARRAYS if is_serial or each not in written]
        with self.suite(header, indices=indices, writes=writes + shared, exits=exits):
            self.declare()
            self.write(f"{self.floats[0]} += 0.5 * carried")
            self.statements(self.pick(1, 1, 2))
            self.write(f"{own[0]} {self.pick('=', '+=')} 0.3 * squash({' + '.join(self.floats)})")
            if shared:
                self.write(self.pick(*shared).format(**self.values()))
            if is_serial:
                self.write(f"carried = squash({self.floats[1]} + 0.5 * carried)")
        self.own, self.anywhere = [], list(FLOAT_ARRAYS)
        self.write(f"carried = squash(carried + amount + {self.element(self.pick(*FLOAT_ARRAYS), 0)})")

    def module(self):
        if self.random.random() < 0.25:
            self.function()
        with self.suite(f"def kernel({', '.join(FLOAT_ARRAYS)}, a, n):"):
            self.write("amount, most, scale, carried = 0.0, -9.0, x[0], m[-1, 0]")
            with self.suite(self.pick("if n > 0:", "if n > 0:", "for step in range(1 + n % 3):")):
                for _ in range(self.pick(1, 1, 1, 2, 2)):
                    self.outer_loop()
            self.write("totals[0], totals[1], totals[2] = amount * totals[0], most + carried, scale")
        return "\n".join(self.lines) + "\n"


def random_simulation(seed):
    """The source, the float arrays, and the other arguments. Long runs are cut into chunks for threads."""
    writer, generator = SimulationWriter(seed), np.random.default_rng(seed)
    source = writer.module()
    n = int(generator.choice([1, 3, 8, 13, 21, *[37, 70, 300, 900] * (not writer.is_serial)]))
    shapes = (n,), (n, 4), (n,), (n,), (n, int(generator.choice([3, 5, 11]))), (7,), (3,)
    return source, [generator.uniform(-1, 1, shape) for shape in shapes], [generator.integers(-n, n, n), n]
