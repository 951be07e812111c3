"""What torch's optimizers call their settings and their state."""

from typing import Any

from dualfit.optimizers import SGD, Adam, Adamax, Nadam, Optimizer

# dualfit's name for each of torch's plain settings.
KEYS = {name: name for name in ("momentum", "nesterov", "amsgrad", "centered")}
KEYS |= {"eps": "epsilon", "initial_accumulator_value": "initial_accumulator_value"}
_MOMENTS = {"momentum": "exp_avg", "velocity": "exp_avg_sq", "velocity_hat": "max_exp_avg_sq"}
_OTHERS = {"momentum": "momentum_buffer", "velocity": "square_avg", "average_gradient": "grad_avg"}
_OTHERS |= {"accumulator": "sum", "accumulated_grad": "square_avg", "norm": "exp_inf"}
_OTHERS |= {"accumulated_delta_var": "acc_delta"}


def slot_in_torch(
    optimizer: Optimizer, slot: str, group: dict[str, Any]
) -> tuple[str, float, float]:
    """Return torch's key for a slot, and the scale and offset that turn dualfit's into torch's."""
    if slot in _MOMENTS and isinstance(optimizer, Adam | Adamax | Nadam):
        return _MOMENTS[slot], 1, 0
    scale, offset = 1, optimizer.slot_start
    if optimizer.convention == "keras" and slot == "momentum":
        scale = (-1 if isinstance(optimizer, SGD) else 1) / group["last_lr"]
    elif optimizer.convention == "keras" and slot in ("velocity", "norm", "accumulator"):
        offset += optimizer.settings["epsilon"]
    return _OTHERS[slot], scale, offset


def hook_count(optimizer: Any) -> int:
    """Count an optimizer's step hooks."""
    return len(optimizer._optimizer_step_pre_hooks) + len(optimizer._optimizer_step_post_hooks)
