"""Reads logs back with TensorBoard's own code."""

import sys
import types

# TensorBoard imports TensorFlow wherever that is installed, unless it finds this module.
sys.modules.setdefault("tensorboard.compat.notf", types.ModuleType("tensorboard.compat.notf"))

WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = sys.modules['tensorboardX'] = None\n"


def events_in(folder):
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    files = sorted(folder.glob("events.out.tfevents.*"), key=lambda file: int(file.name.rpartition(".")[2]))
    return [event for file in files for event in LegacyEventFileLoader(str(file)).Load()]


def values_in(folder):
    return [value for event in events_in(folder) for value in event.summary.value]


def runs_in(folder):
    return sorted({file.parent.relative_to(folder).as_posix() for file in folder.rglob("events.out.*")})
