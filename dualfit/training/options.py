"""The arguments of a fit, checked."""

from collections.abc import Collection, Sequence
from typing import Any

from dualfit.data.arrays import is_stream
from dualfit.display.progress import Verbose, check_verbose
from dualfit.errors import SettingError
from dualfit.graph import checks


class FitOptions:
    """What `fit`, `fit_many` and `compare` take beside the model, the data and the callbacks."""

    @checks.strict
    def __init__(
        self,
        batch_size: int | None = 32,
        epochs: int = 1,
        verbose: Verbose = "auto",
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Collection[int] = 1,
    ) -> None:
        self.batch_size = check_batch_size(batch_size)
        self.epochs = checks.index("epochs", epochs)
        self.initial_epoch = checks.index("initial_epoch", initial_epoch)
        self.verbose = check_verbose(verbose)
        self.validation_split = checks.fraction("validation_split", validation_split)
        self.validation_data = validation_data
        self.shuffle = checks.flag("shuffle", shuffle)
        self.class_weight, self.sample_weight = class_weight, sample_weight
        self.steps_per_epoch = check_steps("steps_per_epoch", steps_per_epoch)
        self.validation_steps = check_steps("validation_steps", validation_steps)
        self.validation_batch_size = (
            check_steps("validation_batch_size", validation_batch_size) or self.batch_size
        )
        self.validation_epochs = self._validation_epochs(validation_freq)
        if self.initial_epoch > self.epochs:
            raise SettingError(
                f"initial_epoch is {initial_epoch} but epochs is {epochs}. epochs is the number "
                "of the last epoch, so add the two."
            )
        if validation_data is not None:
            is_tuple = isinstance(validation_data, list | tuple) and 1 <= len(validation_data) <= 3
            if not (is_tuple or is_stream(validation_data)):
                wanted = "(x, y), (x, y, sample_weight) or a source of batches"
                raise checks.refuse("validation_data", wanted, validation_data)
            if validation_split:
                raise SettingError("Give validation_split or validation_data, not both.")

    def _validation_epochs(self, freq: Any) -> Sequence[int] | None:
        """Return the epochs, counted from 0, after which to validate; or None for all."""
        if isinstance(freq, list | tuple | set | range):
            chosen = {checks.count("Each epoch in validation_freq", each) - 1 for each in freq}
            return sorted(epoch for epoch in chosen if epoch >= self.initial_epoch)
        every = checks.count("validation_freq", freq)
        first = self.initial_epoch + (-self.initial_epoch - 1) % every
        return None if every == 1 else range(first, self.epochs, every)


def check_steps(label: str, value: Any) -> int | None:
    """Check a count that may be left out."""
    return None if value is None else checks.count(label, value)


def check_batch_size(value: Any) -> int:
    """Check a `batch_size` argument. As in Keras, None is 32."""
    return 32 if value is None else checks.count("batch_size", value)
