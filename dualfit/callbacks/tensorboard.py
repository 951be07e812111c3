"""Logging a fit for TensorBoard."""

import time
from typing import Any

import numpy as np

from dualfit.callbacks.base import Callback, Logs
from dualfit.errors import FileError, require, warn
from dualfit.graph import checks
from dualfit.saving.files import PathLike, check_path


class TensorBoard(Callback):
    """Write each epoch's logs under `log_dir`, in the folders and with the tags that Keras uses.

    Every `histogram_freq` epochs it adds a histogram of each weight, and every `update_freq` steps
    the logs so far. It writes no graph, images, embeddings or timings. It needs the tensorboard
    extra.
    """

    @checks.strict
    def __init__(
        self,
        log_dir: PathLike = "logs",
        histogram_freq: int = 0,
        write_graph: bool = True,
        write_images: bool = False,
        write_steps_per_second: bool = False,
        update_freq: str | int = "epoch",
        profile_batch: Any = 0,
        embeddings_freq: int = 0,
        embeddings_metadata: Any = None,
    ) -> None:
        self.log_dir = check_path("log_dir", log_dir, "folder")
        self.histogram_freq = checks.index("histogram_freq", histogram_freq)
        if isinstance(update_freq, str):
            by_name = {"epoch": None, "batch": 1}
            self.update_freq = by_name[checks.one_of(*by_name)("update_freq", update_freq)]
        else:
            self.update_freq = checks.count("update_freq", update_freq)
        if write_images or write_steps_per_second or profile_batch or embeddings_freq:
            warn("TensorBoard gets numbers and histograms, but no images, embeddings or timings.")
        self._writers: dict[str, Any] = {}
        self._first_step = 0

    def batch_interval(self) -> int | None:
        return super().batch_interval() or self.update_freq

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._close()  # if the last fit was cut off
        self._writer("train")
        self._first_step = self._step

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        super().on_train_batch_end(batch, logs)
        if self.update_freq and (self._step - self._first_step) % self.update_freq == 0:
            for name, value in (logs or {}).items():
                self._write("train", "scalar", f"batch_{name}", np.mean(value), self._step)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        rate = self.model.optimizer.learning_rate
        rate = rate.at(np.array([self._step]))[0] if callable(rate) else rate
        for name, value in ({"learning_rate": rate} | (logs or {})).items():
            folder = "validation" if name.startswith("val_") else "train"
            self._write(
                folder, "scalar", f"epoch_{name.removeprefix('val_')}", np.mean(value), epoch
            )
        if self.histogram_freq and epoch % self.histogram_freq == 0:
            for layer in self.model.all_layers():
                for weight in layer.own_weights:
                    tag = f"{layer.name}/{weight.name}/histogram"
                    self._write("train", "histogram", tag, weight.numpy(), epoch)

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._close()

    @property
    def _step(self) -> int:
        return int(self.model.optimizer.step_count)

    def _writer(self, folder: str) -> Any:
        if folder not in self._writers:
            files = require("tensorboard.summary.writer.event_file_writer", "tensorboard")
            try:
                (self.log_dir / folder).mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise FileError(
                    f"Cannot log to {str(self.log_dir)!r}: {error.strerror}. Choose another folder."
                ) from None
            self._writers[folder] = files.EventFileWriter(str(self.log_dir / folder), flush_secs=2)
        return self._writers[folder]

    def _write(self, folder: str, kind: str, tag: str, value: Any, step: int) -> None:
        plugin = require(f"tensorboard.plugins.{kind}.summary_v2", "tensorboard")
        events = require("tensorboard.compat.proto.event_pb2", "tensorboard")
        summary = getattr(plugin, f"{kind}_pb")(tag, value)
        self._writer(folder).add_event(
            events.Event(wall_time=time.time(), step=step, summary=summary)
        )

    def _close(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()
