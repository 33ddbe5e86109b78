"""The two C functions of a native export, and the context that its kernels get: scratch from the workspace.

Both functions put their arguments into the driver's registers, on the stack, and run the export's table.
The table does the rest, checks of the arguments included.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from gradwell.compiler.backend.convention import CONTEXT_FIELDS, Status
from gradwell.compiler.backend.functions import attributes
from gradwell.compiler.backend.writer import Writer
from gradwell.compiler.target import Target

ALIGNMENT = 64  # of the workspace, and of scratch


class Outcome(IntEnum):
    """What `NAME_run` returns."""

    OK = Status.OK
    CHECK_FAILED = Status.CHECK_FAILED
    OUT_OF_MEMORY = Status.OUT_OF_MEMORY
    BAD_SIZE = 4
    BAD_POINTER = 5


class Register(IntEnum):
    """Those that the table and these functions share. Register `-1 - k` has the address of kernel k."""

    ZERO = 0
    POSITION = 1
    OUTCOME = 2  # if the table were to stop now
    RECOVERY = 3  # where to go on if a kernel's check fails, unless it is 0
    IS_RUN = 4  # false for `NAME_workspace_bytes`
    WORKSPACE_BYTES = 5
    SCRATCH = 6  # the first free byte
    SCRATCH_END = 7
    OWN_ADDRESS = 8  # that of register 0
    WEIGHTS = 9
    ARGUMENTS = 10  # the first of `NAME_run`'s: its buffers, its sizes and then its workspace


@dataclass(frozen=True)
class Entry:
    """Every string is a symbol, and must be a C identifier."""

    name: str
    buffers: int
    sizes: int
    registers: int
    slots: int  # of the longest argument block
    driver: str  # takes the addresses of the table, the registers and room for the slots, and then two zeros
    table: str
    weights: str
    kernels: Sequence[Sequence[str]]  # for each vector width, fastest first
    best_width: str | None  # the function that chooses, if there are several

    @property
    def exported(self) -> tuple[str, str]:
        return f"{self.name}_workspace_bytes", f"{self.name}_run"


def entry_text(entry: Entry, target: Target) -> str:
    """`target` is one that every processor of the kind runs."""
    arrays = [f"[{count} x i64]" for count in (len(entry.kernels[0]), entry.registers, entry.slots)]
    kernels = dict.fromkeys([entry.driver, *(symbol for width in entry.kernels for symbol in width)])
    return "\n".join(
        [
            f"%Frame = type {{ {{ {', '.join(CONTEXT_FIELDS.values())} }}, {', '.join(arrays)} }}",
            *(f"@{symbol} = external constant i8" for symbol in (entry.table, entry.weights)),
            *(f"declare i32 @{symbol}(ptr, ptr)" for symbol in kernels),
            f"declare i32 @{entry.best_width}()" if entry.best_width else "",
            *(_allocate(), _release(), _start(entry), _workspace_bytes(entry), _run(entry)),
            attributes(target),
        ]
    )


class _Function(Writer):
    """The context is the first part of `%frame`."""

    def __init__(self) -> None:
        super().__init__({})

    def place(self, register: int) -> str:
        return self.let(f"getelementptr %Frame, ptr %frame, i32 0, i32 2, i32 {register}")

    def get(self, register: int) -> str:
        return self.let(f"load i64, ptr {self.place(register)}")

    def put(self, register: int, value: str | int) -> None:
        self.do(f"store i64 {value}, ptr {self.place(register)}")

    def integer(self, pointer: str) -> str:
        return self.let(f"ptrtoint ptr {pointer} to i64")

    def text(self, header: str) -> str:
        return "\n".join([f"define {header} #0 {{", "entry:", *self.entry, *self.lines, "}"])


def _allocate() -> str:
    code = _Function()
    first, end = code.get(Register.SCRATCH), code.get(Register.SCRATCH_END)
    size = code.let(f"and i64 {code.let(f'add i64 %bytes, {ALIGNMENT - 1}')}, {-ALIGNMENT}")
    fits = code.let(f"icmp ule i64 {size}, {code.let(f'sub i64 {end}, {first}')}")
    taken = code.let(f"select i1 {fits}, i64 {size}, i64 0")
    code.put(Register.SCRATCH, code.let(f"add i64 {first}, {taken}"))
    address = code.let(f"select i1 {fits}, i64 {first}, i64 0")
    code.do(f"ret ptr {code.let(f'inttoptr i64 {address} to ptr')}")
    return code.text("internal ptr @allocate(ptr %frame, i64 %bytes)")


def _release() -> str:
    code = _Function()
    code.put(Register.SCRATCH, code.integer("%first"))
    code.do("ret void")
    return code.text("internal void @release(ptr %frame, ptr %first)")


def _start(entry: Entry) -> str:
    code = _Function()
    for name in ("allocate", "release"):
        field = code.let(
            f"getelementptr %Frame, ptr %frame, i32 0, i32 0, i32 {[*CONTEXT_FIELDS].index(name)}"
        )
        code.do(f"store ptr @{name}, ptr {field}")
    for register in (Register.ZERO, Register.POSITION, Register.RECOVERY):
        code.put(register, 0)
    registers, arguments = code.integer(code.place(0)), code.stack_slot("[5 x i64]")
    code.put(Register.OWN_ADDRESS, registers)
    code.put(Register.WEIGHTS, code.integer(f"@{entry.weights}"))
    slots = code.integer(code.let("getelementptr %Frame, ptr %frame, i32 0, i32 3"))
    for at, value in enumerate((code.integer(f"@{entry.table}"), registers, slots, "0", "0")):
        code.do(f"store i64 {value}, ptr {code.let(f'getelementptr i64, ptr {arguments}, i32 {at}')}")
    last = len(entry.kernels) - 1
    cases = " ".join(f"i32 {width}, label %width{width}" for width in range(last))
    code.do(f"switch i32 %width, label %width{last} [{cases}]")
    for width, symbols in enumerate(entry.kernels):
        code.begin(f"width{width}")
        for index, symbol in enumerate(symbols):
            code.put(-1 - index, code.integer(f"@{symbol}"))
        code.do("br label %drive")

    code.begin("drive")
    status = code.let(f"call i32 @{entry.driver}(ptr %frame, ptr {arguments})")
    recovery = code.get(Register.RECOVERY)
    failed = code.let(f"icmp eq i32 {status}, {Status.CHECK_FAILED}")
    recovers = code.let(f"and i1 {failed}, {code.let(f'icmp ne i64 {recovery}, 0')}")
    code.put(Register.POSITION, recovery)
    code.put(Register.RECOVERY, 0)
    code.do(f"br i1 {recovers}, label %drive, label %done")

    code.begin("done")
    is_full = code.let(f"icmp eq i32 {status}, {Status.OUT_OF_MEMORY}")
    outcome = code.let(f"trunc i64 {code.get(Register.OUTCOME)} to i32")
    code.do(f"ret i32 {code.let(f'select i1 {is_full}, i32 {Outcome.OUT_OF_MEMORY}, i32 {outcome}')}")
    return code.text("internal i32 @start(ptr %frame, i32 %width) noinline")


def _framed(entry: Entry, is_run: bool) -> tuple[_Function, list[str]]:
    """A function that has put its sizes into a new frame, and the parameters for them."""
    code = _Function()
    code.entry.append("  %frame = alloca %Frame, align 8")
    code.put(Register.IS_RUN, int(is_run))
    for at in range(entry.sizes):
        code.put(Register.ARGUMENTS + entry.buffers + at, f"%size{at}")
    return code, [f"i64 %size{at}" for at in range(entry.sizes)]


def _workspace_bytes(entry: Entry) -> str:
    code, sizes = _framed(entry, is_run=False)
    outcome = code.let(f"call i32 @start(ptr %frame, i32 {len(entry.kernels) - 1})")
    is_right, size = code.let(f"icmp eq i32 {outcome}, {Outcome.OK}"), code.get(Register.WORKSPACE_BYTES)
    code.do(f"ret i64 {code.let(f'select i1 {is_right}, i64 {size}, i64 -1')}")
    return code.text(f"i64 @{entry.exported[0]}({', '.join(sizes)})")


def _run(entry: Entry) -> str:
    code, sizes = _framed(entry, is_run=True)
    buffers = [f"%buffer{at}" for at in range(entry.buffers)]
    for at, pointer in (*enumerate(buffers), (entry.buffers + entry.sizes, "%workspace")):
        code.put(Register.ARGUMENTS + at, code.integer(pointer))
    width = code.let(f"call i32 @{entry.best_width}()") if entry.best_width else "0"
    code.do(f"ret i32 {code.let(f'call i32 @start(ptr %frame, i32 {width})')}")
    parameters = [*(f"ptr {each}" for each in buffers), *sizes, "ptr %workspace"]
    return code.text(f"i32 @{entry.exported[1]}({', '.join(parameters)})")
