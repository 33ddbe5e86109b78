"""The stages from kernel IR to an object file."""

from dataclasses import dataclass

from gradwell.compiler import ir
from gradwell.compiler.backend.functions import write_module
from gradwell.compiler.backend.machine_code import object_code
from gradwell.compiler.passes.schedule import schedule
from gradwell.compiler.passes.vectorize import vectorize
from gradwell.compiler.target import Target
from gradwell.compiler.verifier import verify


@dataclass(frozen=True)
class Failure:
    """What to raise when one of a kernel's checks fails."""

    exception: str
    message: str
    position: ir.Position


@dataclass(frozen=True)
class Compiled:
    code: bytes
    failures: tuple[Failure, ...] = ()  # by the number of the check


def lower(function: ir.Function, target: Target) -> ir.Function:
    """The function as the back end takes it: scheduled, vectorised and verified."""
    verify(function)
    function = vectorize(schedule(function), target)
    verify(function)
    return function


def compile_function(
    function: ir.Function, symbol: str, target: Target, relocatable: bool = False
) -> Compiled:
    module = write_module(lower(function, target), symbol, target)
    failures = tuple(Failure(check.exception, check.message, check.position) for check in module.checks)
    return Compiled(object_code(module.text, target, relocatable), failures)
