"""The arguments of a fit, checked."""

from typing import Any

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
    ) -> None:
        self.batch_size = check_batch_size(batch_size)
        self.epochs = checks.index("epochs", epochs)
        self.initial_epoch = checks.index("initial_epoch", initial_epoch)
        self.verbose = check_verbose(verbose)
        self.validation_split = checks.fraction("validation_split", validation_split)
        self.validation_data = validation_data
        self.shuffle = checks.flag("shuffle", shuffle)
        self.class_weight, self.sample_weight = class_weight, sample_weight
        if self.initial_epoch > self.epochs:
            raise SettingError(
                f"initial_epoch is {initial_epoch} but epochs is {epochs}. epochs is the number "
                "of the last epoch, so add the two."
            )
        if validation_data is not None:
            if not isinstance(validation_data, list | tuple) or len(validation_data) not in (
                1,
                2,
                3,
            ):
                wanted = "(x, y) or (x, y, sample_weight), as arrays and not tf.data"
                raise checks.refuse("validation_data", wanted, validation_data)
            if validation_split:
                raise SettingError("Give validation_split or validation_data, not both.")


def check_batch_size(value: Any) -> int:
    """Check a `batch_size` argument. As in Keras, None is 32."""
    return 32 if value is None else checks.count("batch_size", value)
