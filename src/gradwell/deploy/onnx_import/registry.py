"""The table of operators. A function's signature says all that the importer needs to know of it.

    @operator("Squeeze")
    def squeeze(data: Tensor, axes: Ints | None = None) -> Tensor: ...

The positional parameters are the node's inputs, converted as their annotations say (see `values.py`). An
attribute goes to the parameter of its name, so one function serves the opsets in which `axes` is an attribute
and those in which it is an input. The defaults of attributes come from the opset's own schema. A `Literal`
lists the values that an attribute may have, and an `Annotated` one converts it at load. The keywords
`version` and `outputs` get the opset that defined the operator, and how many results the node wants.
`**sliding` takes a convolution's attributes, to hand them on.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from gradwell.core.tensor import Tensor
from gradwell.deploy.onnx_import.values import Value, as_tensor

Function = TypeVar("Function", bound=Callable[..., Any])
Flag = Literal[0, 1]


def _required(annotation: Any) -> Any:
    """`X`, of `X | None`."""
    return get_args(annotation)[0] if type(None) in get_args(annotation) else annotation


def _converter(annotation: Any) -> Callable[[Any], Any] | None:
    annotation = _required(annotation)
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1]
    return as_tensor if annotation is Tensor else None


class Operator:
    """
    folds: it may be worked out ahead where its inputs are known.
    check: sees a node's attributes at load, and raises for a combination that isn't supported.
    settings: the inputs that aren't weights though they are tensors. Those read on the host count anyway.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        folds: bool = True,
        check: Callable[[dict[str, Any]], None] | None = None,
        settings: Sequence[int] = (),
    ) -> None:
        self.function, self.folds, self._check = function, folds, check
        self._parameters = inspect.signature(function).parameters
        inputs = [each for each in self._parameters.values() if each.kind < each.KEYWORD_ONLY]
        self._converters = [_converter(each.annotation) for each in inputs]
        on_host = [at for at, each in enumerate(self._converters) if each not in (None, as_tensor)]
        self.settings = {*settings, *on_host}

    def keywords(self, attributes: dict[str, Any], version: int, outputs: int) -> dict[str, Any]:
        """What the function gets for a node with these attributes."""
        facts = {"version": version, "outputs": outputs}
        keywords = {name: each for name, each in facts.items() if name in self._parameters}
        for name, value in attributes.items():
            if (parameter := self._parameters.get(name, self._parameters.get("sliding"))) is None:
                raise NotImplementedError(f"the attribute {name!r} isn't supported.")
            annotation = _required(parameter.annotation)
            if get_origin(annotation) is Literal and value not in get_args(annotation):
                raise NotImplementedError(
                    f"{name}={value!r:.80} isn't supported. It can be one of {get_args(annotation)}."
                )
            convert = _converter(annotation) if parameter.kind is parameter.KEYWORD_ONLY else None
            keywords[name] = convert(value) if convert else value
        if self._check:
            self._check(keywords)
        return keywords

    def __call__(self, values: Sequence[Value], keywords: dict[str, Any]) -> tuple[Value, ...]:
        converters = self._converters + self._converters[-1:] * (len(values) - len(self._converters))
        arguments = [
            convert(value) if convert and value is not None else value
            for convert, value in zip(converters, values)
        ]
        results = self.function(*arguments, **keywords)
        return results if isinstance(results, tuple) else (results,)


OPERATORS: dict[str, Operator] = {}


def operator(*names: str, **options: Any) -> Callable[[Function], Function]:
    """Register a function for ONNX's operators of these names. The options are those of `Operator`."""

    def register(function: Function) -> Function:
        OPERATORS.update(dict.fromkeys(names, Operator(function, **options)))
        return function

    return register
