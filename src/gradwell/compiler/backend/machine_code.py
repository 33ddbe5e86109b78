"""Turns LLVM text into an object file or assembly."""

from functools import cache

import llvmlite.binding as llvm

from gradwell.compiler.target import Target

# Held around every use of LLVM, and across `fork`: a child that inherits a busy LLVM hangs.
# It is llvmlite's own re-entrant lock, which its finalisers take too, on whatever thread they run.
llvm_lock = llvm.ffi.lib._lock._lock


@cache
def target_machine(target: Target, relocatable: bool = False) -> llvm.TargetMachine:
    """Code for this process uses absolute addresses, since its sections can land gigabytes apart.

    `relocatable` is for a shared library instead.
    """
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu,
        features=",".join("+" + feature for feature in target.features),
        opt=2,
        reloc="pic" if relocatable else "static",
        codemodel="small" if relocatable else "large",
    )


def _optimized(text: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # Vectors and unrolling are already as the kernel wants them. LLVM tidies up and allocates registers.
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module


def object_code(text: str, target: Target, relocatable: bool = False) -> bytes:
    with llvm_lock:
        machine = target_machine(target, relocatable)
        return machine.emit_object(_optimized(text, machine))


def assembly(text: str, target: Target) -> str:
    with llvm_lock:
        machine = target_machine(target)
        return machine.emit_assembly(_optimized(text, machine))
