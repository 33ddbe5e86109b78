"""Writes random kernels whose results are exact, so that any difference from plain Python is a fault.

Integers stay far from wrapping in 64 bits. Floats are multiples of 1/4 below 64, so their sums are exact in
any order. Every index is in range, and no parallel iteration meets another's writes.
"""

import random
from contextlib import contextmanager

import numpy as np

INTEGER_TYPES = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"]
PARAMETERS = "a, b, x, m, n, out, real, grid, bins, totals"


class KernelWriter:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = ["from gradwell.compiler.language import parallel"]
        self.depth = 0
        self.integers, self.floats, self.indices, self.functions = [], [], [], []
        self.writes = []  # templates of statements that are free of races here
        self.exits = []
        self.names = 0

    def write(self, line):
        self.lines.append("    " * self.depth + line)

    def pick(self, *choices):
        return self.random.choice(choices)

    def fresh(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    @contextmanager
    def suite(self, header, **changes):
        self.write(header)
        saved = {name: getattr(self, name) for name in ("integers", "floats", "indices", "writes", "exits")}
        vars(self).update({name: list(value) for name, value in {**saved, **changes}.items()})
        self.depth += 1
        yield
        self.depth -= 1
        vars(self).update(saved)

    def position(self, array, depth, axis=0):
        size = f"{array}.shape[{axis}]"
        if "i" in self.indices and axis == 0 and self.random.random() < 0.5:
            return self.pick("i", "i", "-1 - i", "n - 1 - i", "i - 1", "i // 2")
        return f"{self.integer(depth - 1)} % {size}" + self.pick("", f" - {size}")

    def integer(self, depth=2):
        if depth <= 0:
            return self.pick(*self.integers, *self.indices, "n", f"({self.random.randint(-9, 9)})")
        left, right = (lambda: self.integer(depth - self.pick(1, 1, 2)),) * 2
        array = self.pick("a", "b")
        forms = [
            lambda: f"({left()} {self.pick('+', '-', '*', '&', '|', '^')} {right()})",
            lambda: f"({left()} {self.pick('+', '-')} {right()})",
            lambda: f"({left()} {self.pick('//', '%')} {self.pick(1, -1, 2, 3, -4, 8, -7)})",
            lambda: f"({left()} {self.pick('//', '%')} ({right()} {self.pick('| 1', 'or 5')}))",
            lambda: f"({left()} {self.pick('<<', '>>')} ({right()} & 3))",
            lambda: f"({self.pick('-', '~', 'abs')}({left()}))",
            lambda: f"{self.pick('min', 'max')}({left()}, {right()})",
            lambda: f"({left()} {self.pick('and', 'or')} {right()})",
            lambda: f"({left()} if {self.condition(depth - 1)} else {right()})",
            lambda: f"({left()}, {right()}, 4)[{left()} % 6 - 3]",
            lambda: f"int({self.condition(depth - 1)})",
            lambda: f"int({self.float(depth - 1)})",
            lambda: f"int({array}[{self.position(array, depth)}])",
            lambda: f"int({array}[{self.position(array, depth)}])",
            lambda: self.narrow_arithmetic(depth),
            *(lambda f=f: f"{f}(a, b, x, m, n, {left()} % 50)[{self.pick(0, 1)}]" for f in self.functions),
        ]
        return self.pick(*forms)()

    def narrow_arithmetic(self, depth):
        """Elements meet in their own types, where they wrap as NumPy's scalars do."""
        a, b = (f"{array}[{self.position(array, depth)}]" for array in ("a", self.pick("a", "b")))
        return f"(int({a} {self.pick('+', '-', '*', '^', '<')} {b}) % 999)"

    def float(self, depth=2):
        if depth <= 0:
            return self.pick(*self.floats, *self.floats, f"({self.random.randint(-9, 9) / 4})")
        left, right = (lambda: self.float(depth - 1),) * 2
        return self.pick(
            lambda: f"({left()} {self.pick('+', '-')} {right()})",
            lambda: f"({left()} * ({self.integer(depth - 1)} % 5 - 2))",
            lambda: f"({self.integer(depth - 1)} % 64 / 4)",
            lambda: f"({left()} {self.pick('//', '%')} {self.pick(0.75, -2.5, 2)})",
            lambda: f"{self.pick('min', 'max')}({left()}, {right()})",
            lambda: f"({self.pick('-', 'abs')}({left()}))",
            lambda: f"({left()} if {self.condition(depth - 1)} else {right()})",
            lambda: f"x[{self.position('x', depth)}]",
            lambda: f"m[{self.position('m', depth)}, {self.position('m', depth, 1)}]",
        )()

    def condition(self, depth=2):
        order = self.pick("<", "<=", ">", ">=", "==", "!=")
        simple = [
            lambda: f"({self.integer(depth)} % 4 {order} {self.pick(1, 2)})",
            lambda: f"({self.integer(depth)} {order} {self.integer(depth - 1)})",
            lambda: f"({self.float(depth)} {order} {self.float(depth - 1)})",
        ]
        compound = [
            lambda: f"({self.condition(depth - 1)} {self.pick('and', 'or')} {self.condition(depth - 1)})",
            lambda: f"(not {self.condition(depth - 1)})",
            lambda: f"(-3 < {self.integer(depth - 1)} <= {self.integer(depth - 1)})",
            lambda: f"({self.integer(depth - 1)} % 5 in (1, {self.integer(0)}))",
        ]
        return self.pick(*simple, *(compound if depth > 0 else ()))()

    def values(self):
        """One stored value of each kind, small enough to keep every later result exact."""
        return {
            "integer": f"{self.integer()} % 199 - 99",
            "float": f"max(-60.0, min({self.float()}, 60.0))",
            "index": self.integer(1),
        }

    def declare(self):
        for _ in range(2):
            name = self.fresh("v")
            self.write(f"{name} = " + self.pick("0", self.values()["integer"]))
            self.integers.append(name)
        name = self.fresh("f")
        self.write(f"{name} = " + self.pick("0", "0.5", self.values()["float"]))
        self.floats.append(name)

    def statements(self, depth):
        for _ in range(self.random.randint(1, 3)):
            simple = [self.assignment, self.assignment, self.effect, self.effect, self.leave]
            nested = [self.branch, self.branch, self.counted_loop, self.while_loop, self.unrolled_loop]
            self.pick(*simple, *(nested if depth > 0 else ()))(depth - 1)

    def assignment(self, depth):
        first, second = self.random.sample(self.integers, 2)
        self.write(
            self.pick(
                f"{first} = {{integer}}",
                f"{first} += ({{integer}}) % 3 - 1",
                f"{first}, {second} = {second}, {{integer}}",
                f"{self.pick(*self.floats)} = {{float}}",
            ).format(**self.values())
        )

    def effect(self, depth):
        if not self.writes:
            return self.assignment(depth)
        self.write(self.pick(*self.writes).format(**self.values()))

    def leave(self, depth):
        if not self.exits:
            return self.effect(depth)
        with self.suite(f"if {self.condition(1)}:"):
            if self.random.random() < 0.4:
                self.effect(depth)
            self.write(self.pick(*self.exits).format(**self.values()))

    def branch(self, depth):
        headers = [f"if {self.condition()}:", f"elif {self.condition(1)}:", "else:"]
        for header in self.pick(headers[:1], headers[::2], headers):
            with self.suite(header):
                self.statements(depth)
                if self.exits and self.random.random() < 0.2:
                    self.write(self.pick(*self.exits).format(**self.values()))

    def loop_exits(self):
        returns = [line for line in self.exits if line.startswith("return")]
        return self.pick([], ["continue"], ["break", "continue", *returns], ["break", "continue", *returns])

    def counted_loop(self, depth):
        name, bound = self.fresh("k"), f"{self.integer(1)} % 5"
        bounds = self.pick(
            "3", bound, f"-2, {bound}, 2", f"{bound}, -1, -1", f"0, {bound} - 2, {bound} - 2 | 1"
        )
        with self.suite(f"for {name} in range({bounds}):", exits=self.loop_exits()):
            self.indices.append(name)
            self.statements(depth)

    def unrolled_loop(self, depth):
        name = self.fresh("k")
        with self.suite(f"for {name} in (1, {self.integer(0)}):", exits=self.loop_exits()):
            self.indices.append(name)
            self.statements(depth)

    def while_loop(self, depth):
        name = self.fresh("w")
        self.write(f"{name} = {self.integer(1)} % 5")
        test = self.pick(name, f"{name} > 0 and {self.condition(1)}", "True")
        with self.suite(f"while {test}:", exits=self.loop_exits()):
            if test == "True":
                self.write(f"if {name} == 0: break")
            self.write(f"{name} -= 1")
            self.indices.append(name)
            self.statements(depth)

    def function(self):
        name = self.fresh("function")
        with self.suite(f"def {name}(a, b, x, m, n, p):", indices=["p"], exits=["return {integer}, p"]):
            self.declare()
            self.statements(2)
            self.write(f"return {self.integers[0]}, {self.integers[1]}")
        self.functions.append(name)

    def outer_loop(self):
        shared = self.pick(
            [],
            ["bins[{index} % 7] += {integer}", "bins[{index} % 7 - 7] -= 2", "bins[3] += {integer}"],
            ["total += {integer}", "amount += {float}", "most = max(most, {float})"],
        )
        row = ["out[i] = {integer}", "out[i] += {integer}", "real[i] = {float}", "grid[i, {index} % 3] += 1"]
        cell = ["grid[i, j] = {integer}", "grid[i, j] += {integer}"]
        header, indices, writes, exits = self.pick(
            ("for i in parallel(n):", "i", row, ["continue"]),
            ("for i in parallel(n):", "i", row, ["continue"]),
            ("for i, j in parallel(n, grid.shape[1]):", "ij", cell, ["continue"]),
            (
                "for i in range(n):",
                "i",
                [*row, "out[{index} % n] = {integer}"],
                ["continue", "break", "return"],
            ),
        )
        with self.suite(header, indices=indices, writes=writes + shared, exits=exits):
            self.declare()
            self.statements(2)
            self.write(
                f"{writes[1].split(' +=')[0]} += {' + '.join(self.integers)} + int(4 * {self.floats[0]})"
            )

    def module(self):
        if self.random.random() < 0.5:
            self.function()
        with self.suite(f"def kernel({PARAMETERS}):"):
            self.write("total, amount, most = 0, 0.0, -99.0")
            self.outer_loop()
            self.write("totals[0], totals[1], totals[2] = total % 9973, amount, most")
        return "\n".join(self.lines) + "\n"


def random_source(seed):
    return KernelWriter(seed).module()


def random_arguments(seed):
    """Fresh arguments for the seed's kernel, with ragged lengths and all kinds of strides."""
    generator = np.random.default_rng(seed)
    n, columns = int(generator.choice([1, 3, 8, 13, 37, 70, 150])), int(generator.choice([3, 5, 11]))
    real = generator.choice(["float32", "float64"])

    def array(dtype, *shape, scale=1):
        steps = generator.choice([1, 1, 1, 2, -1], len(shape))
        whole = (generator.integers(0, 100, np.abs(steps) * shape) - (dtype[0] != "u") * 50) * scale
        return whole.astype(dtype, order=generator.choice(["C", "F"]))[
            tuple(slice(None, None, s) for s in steps)
        ]

    first, second = generator.choice(INTEGER_TYPES, 2)
    inputs = array(first, n), array(second, n + 2), array(real, n, scale=0.25), array(real, n, 4, scale=0.25)
    outputs = array("int64", n), array(real, n), array("int32", n, columns), array("int32", 7)
    return (*inputs, n, *outputs, np.zeros(3, real))
