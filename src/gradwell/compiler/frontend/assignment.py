"""Assignment to variables, to elements of tensors, and to items of lists, vecs and mats."""

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gradwell.compiler import ir
from gradwell.compiler.errors import Unsupported
from gradwell.compiler.frontend import aliasing, memory, syntax
from gradwell.compiler.frontend.expressions import Expressions
from gradwell.compiler.frontend.values import (
    MEMORY,
    Array,
    Loaded,
    Unset,
    candidates,
    kind_of,
    origins_of,
    owned,
    rebuild,
)
from gradwell.compiler.ir import Value
from gradwell.compiler.small import Mat, Small, Vec
from gradwell.compiler.small.values import fitted


class Assignment(Expressions):
    _own_indices: tuple[Value, ...] = ()  # of the parallel loops that are open

    def assigned_names(self, nodes: Sequence[ast.AST]) -> list[str]:
        """The variables that these statements may give new values, whole or item by item."""
        changed = (name for name in syntax.indexed_names(nodes) if _is_local(self.frame.variables.get(name)))
        return list(dict.fromkeys([*syntax.assigned_names(nodes), *changed]))

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.frame.variables[target.id] = value
        else:
            self.at(target, self._assign_parts, value)

    def assign_each(self, targets: Sequence[ast.expr], values: Sequence[Any]) -> None:
        """The values wait in hidden variables, so that a change to one that is still to come is noticed."""
        names = [f"value for {id(target)}" for target in targets]
        self.frame.variables.update(zip(names, values))
        for target, name in zip(targets, names):
            if isinstance(value := self.frame.variables.pop(name), Unset):
                raise Unsupported(f"the value for `{ast.unparse(target)}` {value.problem}", value.repair)
            self.assign(target, value)

    def _assign_parts(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            items, targets = self.items(value), list(target.elts)
            for at, each in enumerate(target.elts):
                if isinstance(each, ast.Starred) and (spare := len(items) - len(targets) + 1) >= 0:
                    items[at : at + spare], targets[at] = [owned(items[at : at + spare])], each.value
            if len(items) != len(target.elts):
                raise Unsupported(
                    f"can't unpack {len(items)} values into {len(target.elts)} names.",
                    "Give each value one name.",
                )
            return self.assign_each(targets, items)
        owner, index, change = self._place(target)
        if change:
            return change(value)
        self.with_each(owner, lambda each: memory.store(self.numbers, each, index, value))

    def augment(self, statement: ast.AugAssign) -> None:
        target, op = statement.target, type(statement.op)

        def combined(old: Any) -> Any:
            if isinstance(old, list) and not isinstance(old, Small):
                raise Unsupported("a list can't grow inside a kernel.", "Use a tuple of fixed length.")
            return self.binary(op, old, self.evaluate(statement.value))

        if isinstance(target, ast.Name):
            return self.assign(target, combined(self.evaluate(target)))
        owner, index, change = self._place(target)
        if change:
            return change(combined(self.subscript(owner, index)))
        if op not in (ast.Add, ast.Sub):
            value = combined(self.subscript(owner, index))
            return self.with_each(owner, lambda each: memory.store(self.numbers, each, index, value))
        first = len(self.builder.statements)
        value = self.evaluate(statement.value)
        # Python reads the element before the right side runs, and an accumulation reads it afterwards.
        if self.numbers.is_strict and _may_write(self.builder.statements[first:], owner):
            raise Unsupported("the right side writes to the same tensor.", "Compute it on a line of its own.")
        distinct = all(own in memory.indices_of(index) for own in self._own_indices)
        add = memory.accumulate if op is ast.Add else memory.subtract
        self.with_each(owner, lambda each: add(self.numbers, each, index, value, distinct))

    def _place(self, target: ast.expr) -> tuple[Any, Any, Callable[[Any], None] | None]:
        """What a target is an item of, its index there, and unless that is memory, how to change it."""
        root, steps = syntax.access_path(target)
        owner, path = self.evaluate(root) if steps else None, list[Any]()
        for done, step in enumerate(steps, 1):
            if isinstance(step, str) and not isinstance(owner, Vec):
                if done == len(steps):
                    break
                if isinstance(owner, tuple) and step in getattr(owner, "_fields", ()):
                    path.append(owner._fields.index(step))  # type: ignore[attr-defined]
                owner = self.admit(target, self.attribute(owner, step))
                continue
            index = self._index(step)
            if isinstance(owner, MEMORY):
                rest = [self._index(each) for each in steps[done:]]
                return owner, (index, *rest) if rest else index, None
            if isinstance(owner, Mat) and done == len(steps) and _sliced_rows(index):
                return owner, index, partial(self._change_rows, root, path, owner, index)
            if isinstance(owner, Mat) and isinstance(index, tuple) and len(index) == 2:
                path.append(index[0])
                owner, index = self.subscript(owner, index[0]), index[1]
            path.append(index)
            if done == len(steps):
                return owner, index, partial(self._change, root, path, owner)
            owner = self.admit(target, self.subscript(owner, index))
        raise _not_assignable()

    def _index(self, step: ast.expr | str) -> Any:
        if isinstance(step, str) and step not in ("x", "y", "z", "w"):
            raise _not_assignable()
        return "xyzw".index(step) if isinstance(step, str) else self.evaluate(step)

    def _change_rows(self, root: ast.expr, path: Sequence[Any], owner: Mat, index: Any, value: Any) -> None:
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        positions: Any = range(len(owner))[rows]
        for at, part in zip(positions, fitted(self.subscript(owner, index), value)):
            self._change(root, [*path, at, columns], owner[at], part)

    def _change(self, root: ast.expr, path: Sequence[Any], owner: Any, value: Any) -> None:
        if isinstance(owner, Vec) and isinstance(path[-1], slice):
            for at, part in zip(range(len(owner))[path[-1]], fitted(owner[path[-1]], value)):
                self._change(root, [*path[:-1], at], owner, part)
            return
        name = getattr(root, "id", "")
        if not isinstance(owner, list) or any(isinstance(index, slice) for index in path):
            raise Unsupported(
                f"this part of a {kind_of(owner)} can't be assigned inside a kernel.",
                "Assign single items of a list, or parts of a vec or a mat, or pass a tensor to write into.",
            )
        if not _is_local(self.frame.variables.get(name)):
            raise Unsupported(
                "a function can assign only into its own variables, and not into a list of tensors.",
                "Copy it to a variable first, or keep each tensor in a variable of its own.",
            )
        if isinstance(owner, Mat):
            value = owned(fitted(owner[0], value))
        elif isinstance(owner, Vec):
            self.numbers.common_type(value)
        elif _holds(value, MEMORY):
            raise Unsupported("a tensor can't be assigned into a list.", "Keep it in a variable.")
        aliasing.prepare_change(self.frames, name, owner)
        is_copy = any(isinstance(each, Loaded) for each in origins_of(owner))
        is_shared = any(each is aliasing.STALE for each in self.frame.variables.values())
        if is_copy and not is_shared and not syntax.is_read(name, self.frame.body):
            raise Unsupported(
                f"`{name}` is a copy of a tensor's elements, not a view, so this changes nothing.",
                f"Assign into the tensor, as in `x[p, 0] = ...`, or store `{name}` back afterwards.",
            )
        self.frame.variables[name] = self._replaced(self.frame.variables[name], path, value)

    def _replaced(self, tree: Any, path: Sequence[Any], value: Any) -> Any:
        if not path:
            return value
        parts, index = list(tree), path[0]
        if not isinstance(index, Value):
            parts[index] = self._replaced(parts[index], path[1:], value)
            return rebuild(tree, parts)
        position = memory.wrap_index(self.numbers, index, len(parts), True, "a sequence")

        def either(at: int, old: Any) -> Any:
            is_here, new = self.numbers.operate("eq", position, at), self._replaced(old, path[1:], value)
            return self.branch(is_here, lambda: new, lambda: old)

        return rebuild(tree, [either(*each) for each in enumerate(parts)])


def _sliced_rows(index: Any) -> bool:
    return isinstance(index[0] if isinstance(index, tuple) else index, slice)


def _not_assignable() -> Unsupported:
    return Unsupported(
        "a kernel can assign only to variables, to their components and to elements of tensors.",
        "Use one plain variable for each value.",
    )


def _holds(tree: Any, kind: Any) -> bool:
    inner = tree if isinstance(tree, tuple | list) else ()
    return isinstance(tree, kind) or any(_holds(part, kind) for part in inner)


def _is_local(tree: Any) -> bool:
    """Whether an assignment into this value changes the value itself, and not memory."""
    return _holds(tree, list) and not _holds(tree, MEMORY)


def _may_write(statements: Sequence[ir.Statement], owner: Any) -> bool:
    roots = [(each.buffer if isinstance(each, Array) else each).root for each in candidates(owner)]
    everything = ir.walk_all(statements)
    return any(isinstance(each, ir.Store | ir.Accumulate) and each.buffer in roots for each in everything)
