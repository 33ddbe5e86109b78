"""Feeding a model: `Dataset`, which is a pipeline in the manner of `tf.data`, and the readers of files.

Those are in `pipeline` and `readers`. The files beside them are what `gradwell.utils.data` exports under
PyTorch's names: `datasets` hold examples, `samplers` order them, `collation` joins them into batches, and
`loader` puts the three together. With workers, `pool` runs the processes, `worker` is what each does, and
`transport` carries batches and exceptions back.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from gradwell.core.namespaces import attribute_finder as _attribute_finder

# These are imported on first use, since a reader may need an extra.
_NAMES = {
    "pipeline.dataset": ["Dataset"],
    "pipeline.iterator": ["DatasetIterator"],
    "pipeline.stage": ["AUTOTUNE", "INFINITE_CARDINALITY", "UNKNOWN_CARDINALITY"],
    "readers.arrays": ["read_npy", "read_npz"],
    "readers.csv": ["read_csv"],
    "readers.examples": ["FixedLenFeature", "VarLenFeature", "parse_example", "read_tfrecord"],
    "readers.files": ["DataFileError"],
    "readers.idx": ["load_idx", "read_idx"],
    "readers.images": ["decode_image", "list_images", "open_image", "read_image_folder"],
    "readers.lines": ["TextLineDataset", "read_text_lines"],
    "readers.parquet": ["read_parquet"],
    "readers.records": ["TFRecordDataset"],
}
_HOMES = {name: f"{__name__}.{module}" for module, names in _NAMES.items() for name in names}

if _TYPE_CHECKING:
    from gradwell.data.pipeline.dataset import Dataset as Dataset
    from gradwell.data.pipeline.iterator import DatasetIterator as DatasetIterator
    from gradwell.data.pipeline.stage import AUTOTUNE as AUTOTUNE
    from gradwell.data.pipeline.stage import INFINITE_CARDINALITY as INFINITE_CARDINALITY
    from gradwell.data.pipeline.stage import UNKNOWN_CARDINALITY as UNKNOWN_CARDINALITY
    from gradwell.data.readers.arrays import read_npy as read_npy
    from gradwell.data.readers.arrays import read_npz as read_npz
    from gradwell.data.readers.csv import read_csv as read_csv
    from gradwell.data.readers.examples import FixedLenFeature as FixedLenFeature
    from gradwell.data.readers.examples import VarLenFeature as VarLenFeature
    from gradwell.data.readers.examples import parse_example as parse_example
    from gradwell.data.readers.examples import read_tfrecord as read_tfrecord
    from gradwell.data.readers.files import DataFileError as DataFileError
    from gradwell.data.readers.idx import load_idx as load_idx
    from gradwell.data.readers.idx import read_idx as read_idx
    from gradwell.data.readers.images import decode_image as decode_image
    from gradwell.data.readers.images import list_images as list_images
    from gradwell.data.readers.images import open_image as open_image
    from gradwell.data.readers.images import read_image_folder as read_image_folder
    from gradwell.data.readers.lines import TextLineDataset as TextLineDataset
    from gradwell.data.readers.lines import read_text_lines as read_text_lines
    from gradwell.data.readers.parquet import read_parquet as read_parquet
    from gradwell.data.readers.records import TFRecordDataset as TFRecordDataset
else:
    __getattr__ = _attribute_finder(__name__, _HOMES)

    def __dir__() -> list[str]:
        return [*{*globals(), *_HOMES}]
