"""Each replica's share of a dataset."""

from gradwell.data.samplers import DistributedSampler

__all__ = ["DistributedSampler"]
