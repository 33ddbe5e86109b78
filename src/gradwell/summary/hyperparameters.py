"""The three summaries that make a run one row of TensorBoard's table of hyperparameters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from gradwell.core.tensor import Tensor
from gradwell.summary.values import for_plugin, of_one


def _plain(name: str, value: Any) -> str | float:
    """A bool is a number, as in PyTorch's logs, so that runs of both share a column."""
    if isinstance(value, Tensor | np.generic | np.ndarray) and np.prod(value.shape) == 1:
        value = value.item()
    if not isinstance(value, str | int | float):
        raise ValueError(
            f"The hyperparameter {name!r} must be a number, a string or a bool, and it is {value!r:.60}. "
            "Pass str() of it."
        )
    return value if isinstance(value, str) else float(value)


def session(
    settings: Mapping[str, Any], metrics: Iterable[str], domains: Mapping[str, Sequence[Any]]
) -> list[Summary]:
    """A setting that is None is left out."""
    if unknown := [name for name in domains if name not in settings]:
        raise TypeError(f"hparam_domain_discrete has {unknown}, which hparam_dict lacks.")
    experiment, start = HParamsPluginData(experiment={}), HParamsPluginData(session_start_info={})
    for name, given in settings.items():
        if given is None:
            continue
        value = _plain(name, given)
        kind = api_pb2.DATA_TYPE_STRING if isinstance(value, str) else api_pb2.DATA_TYPE_FLOAT64
        column = experiment.experiment.hparam_infos.add(name=name, type=kind)
        if name in domains:
            choices = [_plain(name, each) for each in domains[name]]
            if isinstance(domains[name], str) or any(type(each) is not type(value) for each in choices):
                raise TypeError(f"The domain of {name!r} must be a list of values like {given!r}.")
            column.domain_discrete.extend(choices)
        field = "string_value" if isinstance(value, str) else "number_value"
        setattr(start.session_start_info.hparams[name], field, value)
    for name in metrics:
        experiment.experiment.metric_infos.add(name={"tag": name})
    contents = {
        metadata.EXPERIMENT_TAG: experiment,
        metadata.SESSION_START_INFO_TAG: start,
        metadata.SESSION_END_INFO_TAG: HParamsPluginData(session_end_info={"status": "STATUS_SUCCESS"}),
    }
    return [of_one(tag, metadata=for_plugin(metadata.PLUGIN_NAME, each)) for tag, each in contents.items()]
