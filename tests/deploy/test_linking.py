"""The linker and the routines that it adds, on small modules. `test_machines.py` has whole models."""

import re
import struct

import numpy as np
import pytest

from gradwell.compiler.backend import processor as processor_text
from gradwell.compiler.backend.processor import best_width_text
from gradwell.compiler.target import AVX2, AVX512, X86_64, host_targets
from gradwell.compiler.types import float32, float64
from gradwell.deploy import ExportError
from gradwell.deploy.native import linking
from gradwell.deploy.native.linking import import_library, link
from gradwell.deploy.native.machines import MACHINES, machine_for
from tests.deploy.elsewhere import Call, call_elsewhere, outer_symbols

FILES = [(name, suffix) for name, machine in MACHINES.items() for suffix in machine.suffixes]


def linked(folder, name, suffix, texts, exported, data=(), stem="libtest"):
    machine, path = MACHINES[name], folder / (stem + suffix)
    modules = [(text, machine.plainest) for text in texts]
    path.write_bytes(link(modules, dict(data), exported, machine, suffix, stem))
    if suffix == ".dll":
        path.with_suffix(".lib").write_bytes(import_library(exported, machine, path.name))
    return path


def lookup_modules(entry):
    """`entry(i)` is the table's element i plus its address's remainder by 64. Its frame has five pages."""
    caller = f"""
        @table = external constant i8
        @readers = constant [1 x ptr] [ptr @read]
        declare i32 @read(ptr, i64)
        define i32 @{entry}(i64 %index) nounwind {{
          %frame = alloca [20000 x i8]
          store volatile i8 1, ptr %frame
          %reader = load volatile ptr, ptr @readers
          %found = call i32 %reader(ptr @table, i64 %index)
          ret i32 %found
        }}"""
    reader = """
        define i32 @read(ptr %table, i64 %index) noinline nounwind {
          %place = getelementptr i32, ptr %table, i64 %index
          %element = load i32, ptr %place
          %address = ptrtoint ptr %table to i32
          %remainder = and i32 %address, 63
          %sum = add i32 %element, %remainder
          ret i32 %sum
        }"""
    return [caller, reader]


def test_a_suffix_picks_its_usual_machine():
    assert machine_for(None, ".wasm").name == "wasm32"
    systems = [machine_for(None, suffix).system for suffix in (".so", ".DLL", ".dylib")]
    assert systems == ["linux", "windows", "macos"]
    assert machine_for(None, ".o").is_x86 == ("x86-64" in host_targets())


def test_a_wrong_target_is_told_the_right_ones():
    with pytest.raises(ValueError, match=r"no target 'arm'\. The targets are x86_64-linux, aarch64-linux"):
        machine_for("arm", ".so")
    with pytest.raises(ValueError, match=r"aarch64-ios is a \.o file\. A \.dylib file is for x86_64-macos"):
        machine_for("aarch64-ios", ".dylib")


def test_every_target_has_the_same_panels_and_its_own_name():
    targets = [target for machine in MACHINES.values() for target in machine.targets]
    shapes = {(each.tile_columns(float32), each.tile_columns(float64), each.tile_depth) for each in targets}
    assert shapes == {(16, 8, AVX2.tile_depth)}
    assert len({each.name for each in targets}) == len(targets)


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        *[(name, suffix) for name in ("x86_64-linux", "aarch64-android") for suffix in (".so", ".o")],
        ("cortex-m7", ".o"),
        *[("x86_64-windows", suffix) for suffix in (".dll", ".o")],
    ],
)
def test_two_exports_in_one_program_keep_their_own_data(name, suffix, tmp_path, sweep):
    if "windows" in name and not sweep:
        pytest.skip("Wine runs under --sweep")
    first = {"empty": b"", "odd": b"abc", "table": np.arange(5000, dtype=np.int32)}
    second = {"table": np.array([-7], np.int32), "odd": bytes(range(33))}
    files = [
        linked(tmp_path, name, suffix, lookup_modules(entry), [entry], data, f"lib{entry}")
        for entry, data in (("first", first), ("second", second))
    ]
    calls = [Call("first", [0]), Call("first", [4999]), Call("second", [0])]
    assert call_elsewhere(name, files, calls) == [0, 4999, -7]


def machine_code_of(contents):
    """The format and the processor that a file's header names."""
    if contents.startswith(b"\0asm"):
        return "wasm", "wasm32"
    if contents.startswith(b"\x7fELF"):
        return "elf", {62: "x86_64", 183: "aarch64", 40: "cortex"}[contents[18]]
    if contents.startswith(b"\xcf\xfa\xed\xfe"):
        return "mach-o", {7: "x86_64", 12: "aarch64"}[contents[4]]
    start = struct.unpack_from("<I", contents, 60)[0] + 4 if contents.startswith(b"MZ") else 0
    return "coff", {0x8664: "x86_64", 0xAA64: "aarch64"}[struct.unpack_from("<H", contents, start)[0]]


@pytest.mark.parametrize(("name", "suffix"), FILES)
def test_each_file_is_in_its_machines_format_and_holds_its_data(name, suffix, tmp_path):
    table = np.random.default_rng(0).bytes(1000)
    path = linked(tmp_path, name, suffix, lookup_modules("entry"), ["entry"], {"table": table})
    contents = path.read_bytes()
    formats = {"windows": "coff", "macos": "mach-o", "ios": "mach-o", "wasm": "wasm"}
    assert machine_code_of(contents) == (formats.get(MACHINES[name].system, "elf"), name.split("-")[0])
    assert contents.count(table) == 1
    assert outer_symbols(path) == ({"entry"}, set())
    assert suffix in (".o", ".wasm") or path.name.encode() in contents  # by which programs will look for it
    assert (
        linked(tmp_path, name, suffix, lookup_modules("entry"), ["entry"], {"table": table}).read_bytes()
        == contents
    )


@pytest.mark.parametrize("name", ["aarch64-android", "x86_64-android"])
def test_android_libraries_suit_pages_of_16_kb(name, tmp_path):
    contents = linked(tmp_path, name, ".so", lookup_modules("entry"), ["entry"], {"table": b"1"}).read_bytes()
    (start,), (count,) = struct.unpack_from("<Q", contents, 32), struct.unpack_from("<H", contents, 56)
    segments = struct.iter_unpack("<II6Q", contents[start : start + 56 * count])
    assert {alignment for kind, *_, alignment in segments if kind == 1} == {16384}


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        ("x86_64-linux", ".so"),
        ("x86_64-windows", ".dll"),
        ("aarch64-macos", ".dylib"),
        ("aarch64-ios", ".o"),
        ("wasm32", ".wasm"),
        ("cortex-m7", ".o"),
    ],
)
def test_a_symbol_from_outside_is_refused(name, suffix, tmp_path):
    text = "declare i32 @getpid()\ndefine i32 @entry() {\n %id = call i32 @getpid()\n ret i32 %id\n}"
    with pytest.raises(ExportError, match=f"{name} would need _?getpid from outside"):
        linked(tmp_path, name, suffix, [text], ["entry"])


def test_too_many_weights_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(linking, "MOST_DATA_BYTES", 1 << 20)
    with pytest.raises(ExportError, match="at most 1 MiB of weights, and this model has 3"):
        linked(tmp_path, "wasm32", ".wasm", [], ["entry"], {"table": bytes(3 << 20)})


@pytest.mark.parametrize(
    ("processor", "width"),
    [
        ("qemu64", 2),
        ("SandyBridge", 2),
        ("Haswell", 1),
        ("Haswell,-xsave", 2),
        ("Haswell,-fma", 2),
        (None, None),
    ],
)
def test_the_width_is_the_best_that_the_processor_runs(processor, width, tmp_path):
    path = linked(tmp_path, "x86_64-linux", ".o", [best_width_text("width")], ["width"])
    found = call_elsewhere("x86_64-linux", [path], [Call("width", [])] * 2, processor)
    best = [AVX512.name, AVX2.name, X86_64.name].index(next(iter(host_targets())))
    assert found == [best if width is None else width] * 2


_XEON_W = 0x7FFEFBFF, 0xD39FF7EB  # what a Skylake gives in ECX for leaf 1, and in EBX for leaf 7


@pytest.mark.parametrize(
    ("lacking", "saved", "width"),
    [(0, 0xE7, 0), (0, 0x07, 1), (0, 0x03, 2), (1 << 17 | 1 << 30 | 1 << 31, 0xE7, 1)],
    ids=["whole", "as macOS starts", "without saved vectors", "without DQ, BW and VL"],
)
def test_avx_512_is_chosen_only_if_it_is_whole_and_saved(lacking, saved, width, tmp_path, monkeypatch):
    """QEMU has no AVX-512, so stores and a move of constants stand in for `cpuid` and `xgetbv`."""
    eax, ebx, ecx = (struct.pack("<I", each).hex() for each in (22, _XEON_W[1] & ~lacking, _XEON_W[0]))
    monkeypatch.setattr(processor_text, "_CPUID", f"c706 {eax} c74604 {ebx} c74608 {ecx} c3")
    monkeypatch.setattr(processor_text, "_XGETBV", f"b8 {saved:02x}000000 c3")
    path = linked(tmp_path, "x86_64-linux", ".o", [best_width_text("width")], ["width"])
    assert call_elsewhere("x86_64-linux", [path], [Call("width", [])] * 2) == [width] * 2


def each_pair(name, given, result, body):
    """`name(a, b, out, count)` computes `%r` from `%a` and `%b` for each element."""
    return f"""
        define i32 @{name}(ptr %as, ptr %bs, ptr %out, i64 %count) nounwind {{
        entry:
          br label %again
        again:
          %i = phi i64 [0, %entry], [%next, %again]
          %pa = getelementptr {given}, ptr %as, i64 %i
          %pb = getelementptr {given}, ptr %bs, i64 %i
          %pr = getelementptr {result}, ptr %out, i64 %i
          %a = load {given}, ptr %pa
          %b = load {given}, ptr %pb
          {body}
          store {result} %r, ptr %pr
          %next = add i64 %i, 1
          %more = icmp slt i64 %next, %count
          br i1 %more, label %again, label %done
        done:
          ret i32 0
        }}"""


def hard_operands(count):
    """For each type, pairs with special values, near cancellations, ties and every size of exponent."""
    generator = np.random.default_rng(0)
    bits = generator.integers(0, 1 << 64, (2, count), np.uint64)
    shifts = generator.integers(0, 64, (2, 2, count), np.uint64)
    sparse = bits >> shifts[0] << shifts[1] | bits >> np.uint64(63)
    integers = np.concatenate([bits >> shifts[0], sparse, -(bits >> shifts[1])], 1)
    special = [0.0, 5e-324, 2.2250738585072014e-308, 1e-45, 1.0, 1.5, 3.4028235677973366e38, 1.7e308, np.inf]
    special = np.array([*special, *np.negative(special), np.nan])
    moderate = sparse.astype(float) * 2.0 ** generator.integers(-80, 0, (2, count))
    near = np.stack([bits[0], bits[0] ^ bits[1] >> shifts[0, 0]]).view(float)
    grid = np.reshape(np.meshgrid(special, special), (2, -1))
    doubles = np.concatenate([grid, bits.view(float), near, moderate, -moderate, integers.view(float)], 1)
    return {
        "double": doubles,
        "float": doubles.astype(np.float32),
        "i64": np.where(integers + np.uint64(1) <= 1, 3, integers).view(np.int64),  # never 0 or -1
        "i32": integers.astype(np.int32),
    }


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["cortex-m4", "cortex-m7", "wasm32"])
def test_a_32_bit_machines_long_arithmetic_is_the_hosts(name, tmp_path, sweep):
    cases = [("double", "double", f"%r = {each} double %a, %b") for each in ("fadd", "fsub", "fmul", "fdiv")]
    cases.append(("double", "double", "%r = call double @llvm.sqrt.f64(double %a)"))
    for order in ("olt", "ole", "oeq", "oge", "ogt", "uno"):
        cases.append(("double", "i32", f"%c = fcmp {order} double %a, %b\n%r = zext i1 %c to i32"))
    cases += [("i64", "i64", f"%r = {each} i64 %a, %b") for each in ("sdiv", "srem", "udiv", "urem")]
    wide = "%x = sext i64 %a to i128\n%y = sext i64 %b to i128\n%p = mul i128 %x, %y\n%h = lshr i128 %p, 64"
    cases.append(("i64", "i64", wide + "\n%r = trunc i128 %h to i64"))
    cases.append(("float", "double", "%r = fpext float %a to double"))
    cases.append(("double", "float", "%r = fptrunc double %a to float"))
    for real, whole, sign in [(r, w, s) for r in ("float", "double") for w in ("i32", "i64") for s in "su"]:
        cases.append((whole, real, f"%r = {sign}itofp {whole} %a to {real}"))
        cases.append((real, whole, f"%r = call {whole} @llvm.fpto{sign}i.sat({real} %a)"))
    operands, results = hard_operands(20000 if sweep else 500), []
    entries = [f"case{index}" for index in range(len(cases))]
    text = "\n".join(each_pair(entry, *case) for entry, case in zip(entries, cases))
    for machine in (name, "x86_64-linux"):
        suffix = ".wasm" if machine == "wasm32" else ".o"
        outputs = [np.zeros(operands[given].shape[1], operands[result].dtype) for given, result, _ in cases]
        calls = [
            Call(entry, [*operands[case[0]], out, len(out)])
            for entry, case, out in zip(entries, cases, outputs)
        ]
        call_elsewhere(machine, [linked(tmp_path, machine, suffix, [text], entries)], calls)
        results.append(outputs)
    for case, found, wanted in zip(cases, *results):
        same = (found.view(f"u{found.itemsize}") == wanted.view(f"u{found.itemsize}")) | (
            np.isnan(found) & np.isnan(wanted)
        )
        assert same.all(), (
            re.sub(r"\s+", " ", case[2]),
            operands[case[0]][:, ~same][:, :3],
            found[~same][:3],
        )
        assert len(np.unique(wanted)) > 1
