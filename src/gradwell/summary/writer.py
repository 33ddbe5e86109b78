"""`SummaryWriter`: PyTorch's methods, and the folders that they write into."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Mapping, Sequence
from typing import Any, Self

from tensorboard.compat.proto.event_pb2 import Event

from gradwell.core.modes import modes
from gradwell.summary import hyperparameters, media, values
from gradwell.summary.embeddings import write_embedding
from gradwell.summary.events import FileWriter
from gradwell.summary.graphs import graph_of_onnx, graph_of_run
from gradwell.summary.names import run_folder
from gradwell.summary.values import histogram

Step = Any  # an integer, a one-element tensor or None
Time = float | None  # seconds since 1970; None means now


class SummaryWriter:
    """Writes what `tensorboard --logdir` shows. Values may be tensors, NumPy arrays or numbers.

    log_dir: by default `runs/` and then the time, the host's name and `comment`.
    purge_step: when a run resumes, TensorBoard hides what earlier writers logged from this step on.
    max_queue, flush_secs: how many events may wait for the writing thread, and how often that flushes.

    >>> with gw.summary.SummaryWriter("runs/first") as writer:
    ...     writer.add_scalar("loss", gw.tensor(0.5), global_step=1)
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
    ) -> None:
        own_name = run_folder(f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}")
        self.log_dir = log_dir or os.path.join("runs", own_name)
        # Events are appended by the file's path, which must outlast a change of the working folder.
        self._folder = self.log_dir if "://" in os.fspath(self.log_dir) else os.path.abspath(self.log_dir)
        self.max_queue, self.flush_secs, self.filename_suffix = max_queue, flush_secs, filename_suffix
        self.all_writers: dict[str, FileWriter] = {}
        events = self.file_writer
        if purge_step is not None:
            events.add_event(Event(file_version="brain.Event:2"), purge_step)
            events.add_event(Event(session_log={"status": "START"}), purge_step)

    def _get_file_writer(self, *run: str) -> FileWriter:
        """That of the log folder, or of a run inside it. After `close` it starts a new file."""
        if modes.capture:
            from gradwell.graph.errors import refusal

            raise refusal(
                "a SummaryWriter would write once, at capture.", "Return the value, and log it outside."
            )
        folder = os.path.join(self._folder, *run)
        if folder not in self.all_writers:
            options = self.max_queue, self.flush_secs, self.filename_suffix
            self.all_writers[folder] = FileWriter(folder, *options)
        return self.all_writers[folder]

    @property
    def file_writer(self) -> FileWriter:
        return self._get_file_writer()

    def get_logdir(self) -> str | os.PathLike[str]:
        return self.log_dir

    def flush(self) -> None:
        """Return once everything that was added is in its file."""
        for each in self.all_writers.values():
            each.flush()

    def close(self) -> None:
        while self.all_writers:
            self.all_writers.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Numbers and text

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Step = None,
        walltime: Time = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """One point of a curve. `new_style` stores it as a tensor, which `double_precision` makes float64."""
        self.file_writer.add_summary(
            values.scalar(tag, scalar_value, new_style, double_precision), global_step, walltime
        )

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: Step = None,
        walltime: Time = None,
    ) -> None:
        """One point of each of several curves in one chart. Each curve is a run, in the folder MAIN_TAG."""
        moment = time.time() if walltime is None else walltime
        for name, value in tag_scalar_dict.items():
            events = self._get_file_writer(run_folder(f"{main_tag.replace('/', '_')}_{name}"))
            events.add_summary(values.scalar(main_tag, value), global_step, moment)

    def add_tensor(self, tag: str, tensor: Any, global_step: Step = None, walltime: Time = None) -> None:
        """A whole tensor, for programs that read the log. No dashboard shows it."""
        self.file_writer.add_summary(values.tensor(tag, tensor), global_step, walltime)

    def add_text(self, tag: str, text_string: str, global_step: Step = None, walltime: Time = None) -> None:
        """TensorBoard shows it as Markdown."""
        self.file_writer.add_summary(values.text(tag, text_string), global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Step = None,
        bins: Any = "tensorflow",
        walltime: Time = None,
        max_bins: int | None = None,
    ) -> None:
        """`bins` may also be whatever `np.histogram` takes. Neighbours merge down to about `max_bins`."""
        self.file_writer.add_summary(histogram(tag, values, bins, max_bins), global_step, walltime)

    def add_histogram_raw(
        self,
        tag: str,
        min: Any,
        max: Any,
        num: Any,
        sum: Any,
        sum_squares: Any,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: Step = None,
        walltime: Time = None,
    ) -> None:
        """A histogram that is counted already. `bucket_limits` has the right edge of each bucket."""
        summary = values.raw_histogram(tag, (min, max, num, sum, sum_squares), bucket_limits, bucket_counts)
        self.file_writer.add_summary(summary, global_step, walltime)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Step = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: Time = None,
    ) -> None:
        """Precision against recall, from labels of 0 or 1 and probabilities, at up to 127 thresholds."""
        count = min(num_thresholds, values.MOST_THRESHOLDS)
        rows = values.curve_rows(labels, predictions, count, weights)
        self.file_writer.add_summary(values.curve(tag, rows, count), global_step, walltime)

    def add_pr_curve_raw(
        self,
        tag: str,
        true_positive_counts: Any,
        false_positive_counts: Any,
        true_negative_counts: Any,
        false_negative_counts: Any,
        precision: Any,
        recall: Any,
        global_step: Step = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: Time = None,
    ) -> None:
        """A curve that is counted already, with one element of each array for each threshold."""
        if weights is not None:
            raise NotImplementedError("add_pr_curve_raw: `weights` isn't supported. Pass weighted counts.")
        counts = true_positive_counts, false_positive_counts, true_negative_counts, false_negative_counts
        summary = values.curve(tag, [*counts, precision, recall], min(num_thresholds, values.MOST_THRESHOLDS))
        self.file_writer.add_summary(summary, global_step, walltime)

    def add_custom_scalars(self, layout: Mapping[str, Mapping[str, Sequence[Any]]]) -> None:
        """Charts of several tags: `{category: {title: ["Multiline" or "Margin", tags]}}`."""
        self.file_writer.add_summary(values.chart_layout(layout))

    def add_custom_scalars_multilinechart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        self.add_custom_scalars({category: {title: ("Multiline", tags)}})

    def add_custom_scalars_marginchart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        self.add_custom_scalars({category: {title: ("Margin", tags)}})

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
        run_name: str | None = None,
        global_step: Step = None,
    ) -> None:
        """One row of the HParams table. `run_name` is a path from the log folder, by default the time."""
        if not (isinstance(hparam_dict, Mapping) and isinstance(metric_dict, Mapping)):
            raise TypeError("hparam_dict and metric_dict must be dicts.")
        summaries = hyperparameters.session(hparam_dict, metric_dict, hparam_domain_discrete or {})
        summaries += [values.scalar(name, value) for name, value in metric_dict.items()]
        with SummaryWriter(os.path.join(self._folder, run_name or str(time.time()))) as run:
            for summary in summaries:
                run.file_writer.add_summary(summary, global_step)

    # Pictures and sound

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Step = None,
        walltime: Time = None,
        dataformats: str = "CHW",
    ) -> None:
        """uint8 runs from 0 to 255, and other dtypes from 0 to 1. `dataformats` names the axes."""
        summary = media.image(tag, media.picture_of(img_tensor, dataformats))
        self.file_writer.add_summary(summary, global_step, walltime)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Step = None,
        walltime: Time = None,
        dataformats: str = "NCHW",
    ) -> None:
        """A batch, as a grid of eight columns."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: Step = None,
        walltime: Time = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: Sequence[str] | None = None,
    ) -> None:
        """Each row of `box_tensor` is a left, a top, a right and a bottom, in pixels."""
        picture = media.picture_of(img_tensor, dataformats)
        names = [labels] if isinstance(labels, str) else labels
        summary = media.boxed_image(tag, picture, box_tensor, names, rescale)
        self.file_writer.add_summary(summary, global_step, walltime)

    def add_figure(
        self, tag: str, figure: Any, global_step: Step = None, close: bool = True, walltime: Time = None
    ) -> None:
        """A Matplotlib figure, or a list of figures of one size."""
        figures = figure if isinstance(figure, list) else [figure]
        pixels = [media.pixels_of_figure(each, close) for each in figures]
        self.add_image(tag, pixels, global_step, walltime, "NHWC")

    def add_video(
        self, tag: str, vid_tensor: Any, global_step: Step = None, fps: float = 4, walltime: Time = None
    ) -> None:
        """Clips of shape (N, T, C, H, W), as one animated image."""
        self.file_writer.add_summary(media.video(tag, vid_tensor, fps), global_step, walltime)

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Step = None,
        sample_rate: int = 44100,
        walltime: Time = None,
    ) -> None:
        """One channel of samples from -1 to 1."""
        self.file_writer.add_summary(media.audio(tag, snd_tensor, sample_rate), global_step, walltime)

    def add_mesh(
        self,
        tag: str,
        vertices: Any,
        colors: Any = None,
        faces: Any = None,
        config_dict: Mapping[str, Any] | None = None,
        global_step: Step = None,
        walltime: Time = None,
    ) -> None:
        """Point clouds, or with `faces` triangles. Each array has the shape (batch, n, 3)."""
        summary = values.mesh(tag, vertices, colors, faces, config_dict)
        self.file_writer.add_summary(summary, global_step, walltime)

    # Models

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: Step = None,
        tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:
        """Points for the projector, each with a label, or a row of them under a header, and an image."""
        folder, step = self.file_writer.get_logdir(), 0 if global_step is None else int(global_step)
        write_embedding(folder, tag, step, mat, metadata, metadata_header, label_img)

    def add_graph(
        self, model: Any, input_to_model: Any = None, verbose: bool = False, use_strict_trace: bool = True
    ) -> None:
        """Run a module or a function once, in evaluation mode, and log its operations with their shapes.

        A tuple or a list holds several arguments. `verbose` prints the operations. Inputs and results may be
        any nest of tensors, whatever `use_strict_trace` says.
        """
        events, given = self.file_writer, () if input_to_model is None else input_to_model
        graph = graph_of_run(model, given if isinstance(given, tuple | list) else [given])
        for node in graph.node if verbose else ():
            print(f"{node.name} = {node.op}({', '.join(node.input)})")
        events.add_event(Event(graph_def=graph.SerializeToString()))

    def add_onnx_graph(self, prototxt: str | os.PathLike[str]) -> None:
        """Log the graph of an `.onnx` file."""
        self.file_writer.add_event(Event(graph_def=graph_of_onnx(prototxt).SerializeToString()))
