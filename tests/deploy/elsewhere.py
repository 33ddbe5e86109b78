"""Runs native exports in programs that have no Python, on real and emulated machines.

A program reads an image of its memory, makes its calls on arrays in that, and writes the image back.
"""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

AARCH64_LOADER = "/usr/aarch64-linux-gnu/lib/ld-linux-aarch64.so.1"  # in Debian's libc6-arm64-cross
JNA = "/usr/share/java/jna.jar"  # in libjna-java
WORKSPACE_BYTES = 8 << 20
_LINKERS_OWN = (
    *("dyld_stub_binder", "__mh_dylib_header", "___dso_handle"),
    *("__stack_pointer", "__indirect_function_table"),
)


def needs(program, in_ci=True):
    """The path of a program or a file. Without it the test is skipped, but in CI it fails."""
    path = shutil.which(program) or (os.path.isfile(program) and program)
    if not path:
        (pytest.fail if in_ci and os.environ.get("CI") else pytest.skip)(f"{program} isn't installed")
    return path


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, timeout=240, check=False, **options)
    assert done.returncode == 0, f"{command[0]}: {done.returncode}\n{done.stderr.decode(errors='replace')}"
    return done.stdout


def zig(*arguments, **options):
    return run(sys.executable, "-m", "ziglang", *arguments, **options)


def outer_symbols(path):
    """The names that a file offers to a program, and those that it needs from one."""
    if path.suffix == ".wasm":
        script = """const m = new WebAssembly.Module(require("fs").readFileSync(process.argv[1]));
            const names = (kind) => WebAssembly.Module[kind](m).map((each) => each.name);
            console.log(JSON.stringify([names("exports"), names("imports")]));"""
        offered, needed = json.loads(run(needs("node"), "-e", script, path))
        return set(offered) - {"memory", "__heap_base"}, set(needed)
    if path.suffix == ".dll":
        text = run(needs("llvm-readobj"), "--coff-exports", "--coff-imports", path).decode()
        return set(re.findall(r"Name: (\S+)", text)), set(re.findall(r"Symbol: (\S+)", text))
    table = "--dynamic" if path.suffix == ".so" else "--extern-only"
    rows = [line.split() for line in run(needs("llvm-nm"), "-P", table, path).decode().splitlines()]
    prefix = "_" if path.read_bytes().startswith(b"\xcf\xfa") else ""  # Mach-O's
    kinds = {name.removeprefix(prefix): kind for name, kind, *_ in rows if name not in _LINKERS_OWN}
    needed = {name for name, kind in kinds.items() if kind == "U"}
    return set(kinds) - needed, needed


class Call(NamedTuple):
    """`function(*arguments)`, whose arguments are arrays, integers and None for the workspace."""

    function: str
    arguments: list
    returns: str = "int32_t"


_SYSTEM_CALLS = {
    # The instruction, the register for the call's number, those for its arguments and its result,
    # and the numbers of read, write and exit.
    "x86_64": ("syscall", "rax", ("rdi", "rsi", "rdx"), "rax", (0, 1, 60), '"rcx", "r11", '),
    "aarch64": ("svc 0", "x8", ("x0", "x1", "x2"), "x0", (63, 64, 93), ""),
    "cortex": ("push {r7}; mov r7, r3; svc 0; pop {r7}", "r3", ("r0", "r1", "r2"), "r0", (3, 4, 1), ""),
}

_LINUX = """
static long ask(long number, long first, char *second, long third) {{
    register long n __asm__("{1}") = number, a __asm__("{2[0]}") = first, c __asm__("{2[2]}") = third;
    register char *b __asm__("{2[1]}") = second;
    register long result __asm__("{3}");
    __asm__ volatile("{0}" : "=r"(result) : "r"(n), "r"(a), "r"(b), "r"(c) : {5}"memory");
    return result;
}}
static long get(char *to, long count) {{ return ask({4[0]}, 0, to, count); }}
static long put(char *from, long count) {{ return ask({4[1]}, 1, from, count); }}
static void leave(void) {{ ask({4[2]}, 0, 0, 0); }}
"""

_WINDOWS = """
void *GetStdHandle(int);
int ReadFile(void *, char *, int, int *, void *), WriteFile(void *, char *, int, int *, void *);
void ExitProcess(int);
static long get(char *to, long count) { int n; ReadFile(GetStdHandle(-10), to, count, &n, 0); return n; }
static long put(char *from, long count) { int n; WriteFile(GetStdHandle(-11), from, count, &n, 0); return n; }
static void leave(void) { ExitProcess(0); }
"""

# A board has no system. It asks the emulator for the host's files, and a fault ends the emulator with 1.
_BOARD = """
static long ask(long number, const void *block) {
    register long r0 __asm__("r0") = number;
    register const void *r1 __asm__("r1") = block;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}
static long move(long number, const char *name, long length, long mode, char *bytes, long count) {
    volatile long opening[] = {(long)name, mode, length};
    volatile long moving[] = {ask(1, (void *)opening), (long)bytes, count};
    return count - ask(number, (void *)moving);
}
static long get(char *to, long count) { return move(6, "/dev/stdin", 10, 1, to, count); }
static long put(char *from, long count) { return move(5, "/dev/stdout", 11, 5, from, count); }
static void leave(void) { ask(0x18, (void *)0x20026); }
static void fault(void) { ask(0x18, 0); }
void start(void);
static void reset(void) {
    *(volatile long *)0xE000ED88 = 15 << 20; /* switches the FPU on */
    start();
}
__attribute__((used, section(".vectors"))) const void *const vectors[] = {STACK_TOP, reset, fault, fault};
"""
# QEMU's boards, with the address of their large memory. The stack is at the bottom of another, so that
# a call which overflows it fails.
BOARDS = {"mps2-an386": 0x21000000, "mps2-an500": 0x60000000}
BOARD_STACK_BYTES = 8 << 10

_MAIN = """
_Alignas(64) char memory[{size}], workspace[{workspace}];
void start(void) {{
    for (long done = 0; done < {size}; done += get(memory + done, {size} - done)) {{}}
    {calls}
    for (long done = 0; done < {size}; done += put(memory + done, {size} - done)) {{}}
    leave();
}}
"""

_NODE = """
const fs = require("fs"), [file, workspaceBytes, calls] = process.argv.slice(1), image = fs.readFileSync(0);
const { exports } = new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync(file)), {});
const pages = (bytes) => exports.memory.grow(Math.ceil(bytes / 65536)) * 65536;
const base = pages(image.length), workspace = pages(workspaceBytes);
const memory = Buffer.from(exports.memory.buffer, base, image.length);
image.copy(memory);
const value = (x) => (x === null ? workspace : typeof x === "string" ? BigInt(x) : base + x);
JSON.parse(calls).forEach(([name, given], index) =>
  memory.writeBigInt64LE(BigInt(exports[name](...given.map(value))), 8 * index));
process.stdout.write(memory);
"""


def call_elsewhere(machine, files, calls, processor=None):
    """What each of the calls returns. They write into their arrays.

    `files` are exports for that machine, and `processor` is QEMU's name for one to emulate, or for a board.
    """
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("these programs are set up for x86-64 Linux")
    image, placed, arrays = bytearray(8 * len(calls)), [], []
    for call in calls:
        given = []
        for argument in call.arguments:
            if isinstance(argument, np.ndarray):
                image += bytes(-len(image) % 64 + argument.itemsize)  # the least alignment that is allowed
                arrays.append((argument, len(image)))
                given.append(len(image))
                image += argument.tobytes()
            else:
                given.append(argument if argument is None else str(argument))
        placed.append(given)
    if machine == "wasm32":
        listed = json.dumps([(call.function, given) for call, given in zip(calls, placed)])
        command = [needs("node"), "-e", _NODE, *files, WORKSPACE_BYTES, listed]
    else:
        command = _program(machine, list(map(Path, files)), _main(calls, placed, len(image)), processor)
    after = run(*command, input=bytes(image), env=os.environ | {"WINEDEBUG": "-all"})
    for array, start in arrays:
        array[...] = np.frombuffer(after, array.dtype, array.size, start).reshape(array.shape)
    return np.frombuffer(after, np.int64, len(calls)).tolist()


def _main(calls, placed, size):
    lines = []
    for index, (call, given) in enumerate(zip(calls, placed)):
        types = ", ".join("int64_t" if isinstance(x, str) else "void *" for x in given) or "void"
        values = ["workspace" if x is None else x if isinstance(x, str) else f"memory + {x}" for x in given]
        lines.append(f"{call.returns} {call.function}({types});")
        lines.append(f"((int64_t *)memory)[{index}] = {call.function}({', '.join(values)});")
    types = "typedef int int32_t;\ntypedef long long int64_t;\n"
    return types + _MAIN.format(size=size, workspace=WORKSPACE_BYTES, calls="\n    ".join(lines))


def _program(machine, files, main, processor):
    """Builds it with no C library, so nothing can make up for a symbol that an export lacks."""
    family, system = machine.split("-")
    folder, program = files[0].parent, files[0].parent / "program"
    if processor in BOARDS:
        source = _BOARD.replace("STACK_TOP", f"(void *){0x20000000 + BOARD_STACK_BYTES}") + main
    else:
        source = (_WINDOWS if system == "windows" else _LINUX.format(*_SYSTEM_CALLS[family])) + main
    if family == "cortex":
        flags = ["--target=thumbv7em-none-eabihf", f"-mcpu={machine}"]
    else:
        flags = [f"--target={family}-{'windows-gnu' if system == 'windows' else 'linux-gnu'}"]
    flags += ["-mstackrealign", "-ffreestanding", "-fomit-frame-pointer", "-fno-unwind-tables", "-O1"]
    zig("clang", *flags, "-x", "c", "-c", "-", "-o", "main.o", input=source.encode(), cwd=folder)
    if system == "windows":
        (folder / "system.def").write_text("EXPORTS\nGetStdHandle\nReadFile\nWriteFile\nExitProcess\n")
        zig(
            "dlltool",
            "-m",
            "i386:x86-64",
            "-D",
            "kernel32.dll",
            "-d",
            "system.def",
            "-l",
            "s.lib",
            cwd=folder,
        )
        inputs = [each.with_suffix(".lib") if each.suffix == ".dll" else each for each in files]
        options = "/entry:start", "/subsystem:console", "/nodefaultlib", "/out:program.exe"
        zig("lld-link", *options, "main.o", "s.lib", *[each.name for each in inputs], cwd=folder)
        return [needs("wine", in_ci=False), program.with_suffix(".exe")]
    linking = []
    if processor in BOARDS:
        flash = ".text 0 : { *(.vectors) *(.text* .rodata*) } /DISCARD/ : { *(.ARM.exidx*) }"
        (folder / "board.ld").write_text(f"SECTIONS {{ {flash} .bss {BOARDS[processor]} : {{ *(.bss*) }} }}")
        linking = ["--script", "board.ld"]
    if files[0].suffix == ".so":
        loader = needs(AARCH64_LOADER) if family == "aarch64" else "/lib64/ld-linux-x86-64.so.2"
        linking = ["--dynamic-linker", loader, "--rpath", folder]
    zig("ld.lld", "--entry", "start", *linking, "main.o", *files, "-o", program, cwd=folder)
    if processor in BOARDS:
        options = "-display none -serial none -monitor none -nic none -semihosting -kernel"
        return [needs("qemu-system-arm", in_ci=False), "-M", processor, *options.split(), program]
    if family == "cortex":
        # QEMU 7.2 can't start a Cortex-M in user mode. These two have its Thumb and float instructions.
        return [needs("qemu-arm"), "-cpu", "cortex-a7" if machine == "cortex-m4" else "max", program]
    if family == "aarch64":
        return [needs("qemu-aarch64"), "-cpu", "cortex-a53", program]
    return [needs("qemu-x86_64"), "-cpu", processor, program] if processor else [program]
