"""The LLVM text that asks an x86-64 processor which vector width it can run."""

from gradwell.compiler.backend.writer import Writer


def _bits(*positions: int) -> int:
    return sum(1 << position for position in positions)


# What each of LLVM's levels needs, in order: ECX of leaf 1, EBX of leaf 7, ECX of leaf 0x80000001, and the
# registers that the system saves (XCR0).
_AVX2 = (
    _bits(0, 9, 12, 13, 19, 20, 22, 23, 26, 27, 28, 29),  # SSE3 to 4.2, FMA, CX16, MOVBE, POPCNT, AVX, F16C
    _bits(3, 5, 8),  # BMI, AVX2, BMI2
    _bits(0, 5),  # LAHF, LZCNT
    _bits(1, 2),
)
_AVX512 = (_AVX2[0], _AVX2[1] | _bits(16, 17, 28, 30, 31), _AVX2[2], _AVX2[3] | _bits(5, 6, 7))  # F to VL
_HAS_XGETBV = _bits(27)

# cpuid(leaf in edi, four words at rsi): push rbx; eax = edi; ecx = 0; cpuid; store all four; pop rbx; ret
_CPUID = "53 89f8 31c9 0fa2 8906 895e04 894e08 89560c 5b c3"
_XGETBV = "31c9 0f01d0 c3"  # ecx = 0; xgetbv; ret


def raw_function(header: str, code: bytes) -> str:
    """A function that is just this machine code. Inline assembly for another processor would end LLVM."""
    octets = "".join(f"\\{octet:02X}" for octet in code)
    body = f'prologue [{len(code)} x i8] c"{octets}" {{\n  unreachable\n}}'
    return f"define {header} naked noinline optnone nounwind {body}"


def best_width_text(symbol: str) -> str:
    """Defines `i32 @symbol()`, which gives 0 for AVX-512, 1 for AVX2 and 2 for plain x86-64.

    It remembers its answer, since `cpuid` takes tens of microseconds in a virtual machine. Threads that
    race to ask all store the same one.
    """
    writer = Writer({})
    let, known, words = writer.let, f"@{symbol}.known", writer.stack_slot("[4 x i32]")

    def cpuid(leaf: int, register: int) -> str:
        writer.do(f"call x86_64_sysvcc void @{symbol}.cpuid(i32 {leaf}, ptr {words})")
        return let(f"load i32, ptr {let(f'getelementptr i32, ptr {words}, i32 {register}')}")

    def has_all(values: list[str], masks: tuple[int, ...]) -> str:
        result = "true"
        for value, mask in zip(values, masks):
            has = let(f"icmp eq i32 {let(f'and i32 {value}, {mask}')}, {mask}")
            result = let(f"and i1 {result}, {has}")
        return result

    earlier = let(f"load atomic i32, ptr {known} monotonic, align 4")
    writer.do(f"br i1 {let(f'icmp eq i32 {earlier}, 0')}, label %ask, label %answer")
    writer.begin("ask")
    basic, has_leaf_7 = cpuid(1, 2), let(f"icmp uge i32 {cpuid(0, 0)}, 7")
    can_ask = let(f"and i1 {has_leaf_7}, {has_all([basic], (_HAS_XGETBV,))}")
    writer.do(f"br i1 {can_ask}, label %further, label %remember")
    writer.begin("further")
    found = [basic, cpuid(7, 1), cpuid(0x80000001, 2), let(f"call x86_64_sysvcc i32 @{symbol}.xgetbv()")]
    narrow = let(f"select i1 {has_all(found, _AVX2)}, i32 2, i32 3")
    best = let(f"select i1 {has_all(found, _AVX512)}, i32 1, i32 {narrow}")
    writer.do("br label %remember")
    writer.begin("remember")
    fresh = let(f"phi i32 [3, %ask], [{best}, %further]")
    writer.do(f"store atomic i32 {fresh}, ptr {known} monotonic, align 4")
    writer.do("br label %answer")
    writer.begin("answer")
    either = let(f"phi i32 [{earlier}, %entry], [{fresh}, %remember]")
    writer.do(f"ret i32 {let(f'sub i32 {either}, 1')}")
    return "\n".join(
        [
            f"{known} = internal global i32 0, align 4",  # the answer plus one
            raw_function(f"internal x86_64_sysvcc void @{symbol}.cpuid(i32, ptr)", bytes.fromhex(_CPUID)),
            raw_function(f"internal x86_64_sysvcc i32 @{symbol}.xgetbv()", bytes.fromhex(_XGETBV)),
            f"define i32 @{symbol}() nounwind {{",
            "entry:",
            *writer.entry,
            *writer.lines,
            "}\n",
        ]
    )
