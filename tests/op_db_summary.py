"""The count that ends a sweep of `tests/ops/test_op_db.py`."""

import textwrap

# Entries that the count leaves out, though those that Gradwell has are tested all the same.
SPECIALISED = ("_", "special.", "masked.", "signal.", "torch.", "jiterator")
RANDOM = {
    "bernoulli", "cauchy", "exponential", "geometric", "log_normal", "multinomial", "normal", "rand_like",
    "randint", "randint_like", "randn", "randn_like", "uniform",
}  # fmt: skip


def is_counted(name):
    is_copy_of_view = name.endswith("_copy") and name != "index_copy"
    return name.startswith("__") or not (name.startswith(SPECIALISED) or is_copy_of_view or name in RANDOM)


def verdicts(stats):
    """For each entry that ran, how it did."""
    found = {}
    for report in (*stats.get("passed", ()), *stats.get("failed", ())):
        properties = dict(getattr(report, "user_properties", ()))
        if name := properties.get("op_db entry"):
            agreed, refused = properties.get("samples", (0, 0))
            if report.failed:
                found[name] = ("wrong", name)
            elif refused:
                found[name] = ("partly refused", f"{name} ({refused} of {agreed + refused})")
            else:
                found[name] = ("agree", name)
    return found


def pytest_terminal_summary(terminalreporter, config):
    found = verdicts(terminalreporter.stats)
    if not found or not config.getoption("--sweep"):
        return
    import torch

    from tests.ops.test_op_db import is_present, op_db

    groups = {"agree": [], "partly refused": [], "wrong": [], "missing": [], "not run": []}
    counted = [
        info for info in op_db if is_counted(info.name) and torch.float32 in info.supported_dtypes("cpu")
    ]
    for info in counted:
        absence = "not run" if is_present(info) else "missing"
        verdict, label = found.get(info.full_name, (absence, info.full_name))
        groups[verdict].append(label)
    terminalreporter.section("op_db")
    write = terminalreporter.write_line
    write(f"{len(groups['agree'])} of {len(counted)} entries agree on all their float32 samples.")
    write(
        "Not counted: private, _copy, special, masked, signal and random entries, and those without float32."
    )
    for verdict in ("partly refused", "wrong", "missing"):
        if labels := sorted(groups[verdict]):
            write(textwrap.fill(f"{len(labels)} {verdict}: {', '.join(labels)}", 110, subsequent_indent="  "))
    if groups["not run"]:
        write(f"{len(groups['not run'])} were not selected for this run.")
