"""From a document to a `Graph`. It checks all that doesn't depend on sizes: types, references and scopes."""

from __future__ import annotations

import itertools
import math
from typing import Any

from gradwell.core.dtypes import DTYPES, DType, boolean, int64
from gradwell.deploy.gwm import graph
from gradwell.deploy.gwm.fields import at_node, chosen, item, record, require, shown, typed
from gradwell.deploy.gwm.graph import Memory, View
from gradwell.deploy.gwm.kernel_reading import SavedForm
from gradwell.deploy.gwm.numbers import MOST_LEAVES, NumberReader
from gradwell.deploy.gwm.operations import OPERATIONS, Operation
from gradwell.deploy.nesting import nested
from gradwell.graph.symbols import Number, kind_of, sorts_in, symbols_in, terms_of
from gradwell.ops.elementwise import Elementwise

MOST_DIMENSIONS, MOST_NESTING = 64, 32

ERRORS: dict[str, type[Exception]] = {
    each.__name__: each
    for each in (
        AssertionError, FloatingPointError, IndexError, KeyError, NotImplementedError, OverflowError,
        RuntimeError, TypeError, ValueError, ZeroDivisionError,
    )
}  # fmt: skip

_ROLES = {name: name for name in ("parameter", "buffer", "constant")}
_KEYS = (
    "numbers",
    "conditions",
    "memories",
    "inputs",
    "weights",
    "kernels",
    "nodes",
    "outputs",
    "returns_tuple",
)


def row_major(shape: tuple[Any, ...]) -> tuple[Any, ...]:
    """The strides where a document has none."""
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def parse(document: Any) -> graph.Graph:
    return _Parser(record(document, _KEYS, ["nesting", "unsaved_gradients"])).parse()


class _Parser:
    def __init__(self, document: dict[str, Any]) -> None:
        self.document, self.numbers = document, NumberReader(document["numbers"])
        self.memories = [
            Memory(*self.shaped(record(each, ["dtype", "shape"], ["strides"])))
            for each in typed(document["memories"], list)
        ]
        self.forms = list(map(SavedForm, typed(document["kernels"], list)))
        # Memories, and the serial numbers of registers.
        self.defined: set[Any] = set()
        self.visible: dict[Any, None] = {}  # oldest first
        self.given: set[Memory] = set()  # inputs and weights, which nothing may write
        self.written: list[Memory] = []
        self.positions, self.depth = itertools.count(), 0

    def parse(self) -> graph.Graph:
        document = self.document
        inputs = self.named(document["inputs"], "input")
        weights = list(map(self.weight, typed(document["weights"], list)))
        require(len({each.name for each in weights}) == len(weights), "two weights have one name")
        for memory in (*inputs.values(), *(each.memory for each in weights)):
            self.given.add(self.define(memory))
        varying = [size for each in inputs.values() for size in each.shape if isinstance(size, Number)]
        is_named = {each.serial for each in varying} == {each.serial for each in self.numbers.sizes.values()}
        require(is_named, "the sizes that vary in the inputs must be just the named ones")
        conditions = list(map(self.condition, typed(document["conditions"], list)))
        nodes = list(map(self.node, typed(document["nodes"], list)))
        outputs = self.named(document["outputs"], "output")
        made = {each for each in outputs.values() if each in self.visible and each not in self.given}
        require(len(made) == len(outputs) > 0, "each output must be a memory of its own that a node makes")
        returns_tuple = typed(document["returns_tuple"], bool)
        require(returns_tuple or len(outputs) == 1, "several outputs need a tuple")
        if (nesting := document.get("nesting")) is not None:
            places = itertools.count()
            nested(nesting, places)
            require(next(places) == len(outputs), "the nesting needs a place for each output")
        gaps = [self.gap(each, made) for each in typed(document.get("unsaved_gradients", []), list)]
        sizes, examples = self.numbers.sizes, self.numbers.examples
        return graph.Graph(
            sizes, examples, conditions, inputs, weights, nodes, outputs, returns_tuple, nesting, gaps
        )

    def shaped(self, given: dict[str, Any], dtype: DType | None = None) -> tuple[DType, Any, Any]:
        shape = tuple(map(self.numbers.size, typed(given["shape"], list)))
        require(len(shape) <= MOST_DIMENSIONS, f"a shape has more than {MOST_DIMENSIONS} dimensions")
        terms = math.prod(len(terms_of(size)) or 1 for size in shape)
        require(terms <= MOST_LEAVES, f"the product of a shape has more than {MOST_LEAVES:,} terms")
        if "strides" in given:
            strides = tuple(map(self.numbers.size, typed(given["strides"], list)))
            require(len(strides) == len(shape), "a shape and its strides differ in length")
        else:
            strides = row_major(shape)
        if dtype is None or "dtype" in given:
            dtype = chosen(DTYPES, given["dtype"], "dtype")
        return dtype, shape, strides

    def memory(self, index: Any) -> Memory:
        return item(self.memories, index, "memory")

    def named(self, entries: Any, noun: str) -> dict[str, Memory]:
        given = [record(each, ["name", "memory"]) for each in typed(entries, list)]
        found = {typed(each["name"], str): self.memory(each["memory"]) for each in given}
        require(len(found) == len(given) and all(found), f"each {noun} needs a name of its own")
        return found

    def weight(self, entry: Any) -> graph.Weight:
        name = typed(record(entry, ["name", "role", "memory"], ["trained"])["name"], str)
        parts, memory = name.split("."), self.memory(entry["memory"])
        require(all(parts) and len(parts) <= MOST_NESTING, f"a weight can't have the name {shown(name)}")
        is_fixed = all(type(each) is int for each in (*memory.shape, *memory.strides))
        require(is_fixed, f"the weight {shown(name)} has a size that varies")
        role, is_trained = chosen(_ROLES, entry["role"], "role"), typed(entry.get("trained", False), bool)
        return graph.Weight(name, role, memory, is_trained)

    def condition(self, entry: Any) -> tuple[Any, Any]:
        number = self.number(record(entry, ["number", "value"])["number"])
        value = self.numbers.read(entry["value"])
        require(not isinstance(value, Number), "a condition's value must be a plain number")
        return number, value

    def gap(self, entry: Any, outputs: set[Memory]) -> graph.Gap:
        given = record(entry, ["cause", "sources", "outputs"])
        sources, ends = (list(map(self.memory, typed(given[key], list))) for key in ("sources", "outputs"))
        is_between = self.given.issuperset(sources) and outputs.issuperset(ends)
        require(is_between, "an unsaved gradient must be one of outputs, for inputs and weights")
        return graph.Gap(typed(given["cause"], str), sources, ends)

    # Scopes

    def define(self, key: Any) -> Any:
        require(key not in self.defined, "a memory or a register is defined twice")
        self.defined.add(key)
        self.visible[key] = None
        return key

    def forget_since(self, count: int) -> None:
        while len(self.visible) > count:
            self.visible.popitem()

    def register(self, value: Any) -> Any:
        found = self.numbers.read(value)
        require(isinstance(found, Number) and found.operation == "register", f"{shown(value)} is no register")
        return found

    def number(self, value: Any, kind: type | None = None) -> Any:
        number = self.numbers.read(value)
        require(kind in (None, kind_of(number)), f"{shown(value)} is a number of the wrong kind")
        registers = [serial for serial, each in symbols_in(number).items() if sorts_in(each) != {"size"}]
        require(all(each in self.visible for each in registers), "it reads a register that has no value here")
        return number

    def view(self, value: Any) -> View:
        is_whole = typed(value, dict).keys() <= {"memory", "detached"}
        required = ["memory"] if is_whole else ["memory", "shape"]
        record(value, required, ["dtype", "strides", "offset", "detached"])
        memory, is_detached = self.memory(value["memory"]), typed(value.get("detached", False), bool)
        require(memory in self.visible, "it reads a memory that has no contents here")
        if is_whole:
            return View(memory.dtype, memory.shape, memory.strides, memory, 0, is_detached)
        offset = self.number(value.get("offset", 0), int)
        return View(*self.shaped(value, memory.dtype), memory, offset, is_detached)

    def operand(self, value: Any, letter: str) -> Any:
        if value is None and letter.islower():
            return None
        is_tensor = letter in "Tt" or (letter in "Xx" and type(value) is dict and "memory" in value)
        return self.view(value) if is_tensor else self.number(value)

    def operands(self, values: Any, letters: str) -> tuple[Any, ...]:
        count = len(typed(values, list))
        letters = "T" * max(count, 1) if letters == "*" else letters
        require(count == len(letters), f"expected {len(letters)} operands, but found {count}")
        return tuple(map(self.operand, values, letters))

    def write(self, target: View) -> View:
        require(target.memory not in self.given, "it writes into an input or a weight")
        require(not target.is_detached, "it writes into a detached view")
        self.written.append(target.memory)
        return target

    # Nodes

    def node(self, given: Any) -> graph.Node:
        name = typed(typed(given, dict).get("do"), str)
        head = next(self.positions), name
        with at_node(head[0], name if name.isidentifier() else shown(name)):
            match name:
                case "kernel":
                    return self.launch(head, record(given, ["do", "kernel", "operands"]))
                case "read":
                    return self.read(head, record(given, ["do", "register", "source"]))
                case "check":
                    return self.check(head, record(given, ["do", "condition", "error", "message"]))
                case "if":
                    return self.branch(head, record(given, ["do", "condition", "then", "otherwise", "joins"]))
                case "while":
                    return self.loop(head, record(given, ["do", "condition", "body", "joins"]))
            return self.apply(head, given, chosen(OPERATIONS, name, "operation"))

    def apply(self, head: tuple[int, str], given: dict[str, Any], operation: Operation) -> graph.Apply:
        is_into = "into" in given and isinstance(operation.primitive, Elementwise)
        last = [] if operation.writes_first else ["into" if is_into else "results"]
        record(given, ["do", "operands", *last], ["parameters"])
        operands = self.operands(given["operands"], operation.operands)
        values = record(given.get("parameters", {}), list(operation.parameters))
        parameters = {name: read(values[name], self.numbers) for name, read in operation.parameters.items()}
        if last != ["results"]:
            target = self.write(self.view(given["into"]) if last else operands[0])
            return graph.Apply(*head, operation, operands, parameters, (), target)
        indices = typed(given["results"], list)
        require(len(indices) == operation.results, f"expected {operation.results} results")
        results = tuple(None if each is None else self.define(self.memory(each)) for each in indices)
        require(any(results), "it has no result")
        return graph.Apply(*head, operation, operands, parameters, results, None)

    def launch(self, head: tuple[int, str], given: dict[str, Any]) -> graph.Launch:
        form = item(self.forms, given["kernel"], "kernel")
        letters = "".join("T" if at in form.arrays else "N" for at in range(len(form.kinds)))
        operands = self.operands(given["operands"], letters)
        kinds = [(x.dtype, len(x.shape)) if isinstance(x, View) else kind_of(x) for x in operands]
        require(kinds == list(form.kinds), "its operands aren't of the kernel's types")
        for at in form.written:
            self.write(operands[at])
        return graph.Launch(*head, form, operands)

    def read(self, head: tuple[int, str], given: dict[str, Any]) -> graph.Read:
        source, register = self.view(given["source"]), self.register(given["register"])
        require({bool: boolean, int: int64}.get(kind_of(register)) is source.dtype, "the types differ")
        self.define(register.serial)
        return graph.Read(*head, register, source)

    def check(self, head: tuple[int, str], given: dict[str, Any]) -> graph.Check:
        message = [each if type(each) is str else self.number(each) for each in typed(given["message"], list)]
        error = chosen(ERRORS, given["error"], "error")
        return graph.Check(*head, self.number(given["condition"], bool), error, tuple(message))

    def joins(self, given: dict[str, Any]) -> tuple[list[Number], list[Any], list[Any]]:
        """The registers, and what the document gives as their first and their second values."""
        joins = [record(each, ["register", "first", "second"]) for each in typed(given["joins"], list)]
        registers = [self.register(each["register"]) for each in joins]
        return registers, [each["first"] for each in joins], [each["second"] for each in joins]

    def values(self, registers: list[Number], values: list[Any]) -> list[Any]:
        return list(map(self.number, values, map(kind_of, registers)))

    def block(self, nodes: Any, registers: list[Number], values: list[Any]) -> tuple[list[Any], list[Any]]:
        """Its nodes, and the values that it leaves for the registers."""
        count, self.depth = len(self.visible), self.depth + 1
        require(self.depth <= MOST_NESTING, f"blocks are nested more than {MOST_NESTING} deep")
        found = list(map(self.node, typed(nodes, list))), self.values(registers, values)
        self.forget_since(count)
        self.depth -= 1
        return found

    def written_since(self, count: int) -> tuple[Memory, ...]:
        return tuple(each for each in dict.fromkeys(self.written[count:]) if each in self.visible)

    def branch(self, head: tuple[int, str], given: dict[str, Any]) -> graph.Control:
        condition, count = self.number(given["condition"], bool), len(self.written)
        registers, firsts, seconds = self.joins(given)
        then, firsts = self.block(given["then"], registers, firsts)
        otherwise, seconds = self.block(given["otherwise"], registers, seconds)
        for each in registers:
            self.define(each.serial)
        joins = tuple(map(graph.Join, registers, firsts, seconds))
        return graph.Control(*head, condition, (then, otherwise), joins, self.written_since(count))

    def loop(self, head: tuple[int, str], given: dict[str, Any]) -> graph.Control:
        (registers, firsts, seconds), count = self.joins(given), len(self.written)
        firsts = self.values(registers, firsts)
        for each in registers:
            self.define(each.serial)
        condition = self.number(given["condition"], bool)
        body, seconds = self.block(given["body"], registers, seconds)
        joins = tuple(map(graph.Join, registers, firsts, seconds))
        return graph.Control(*head, condition, (body,), joins, self.written_since(count))
