"""What torch's optimizers call their settings and their state."""

from typing import Any, NamedTuple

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


class Origin(NamedTuple):
    """What `to_torch_optimizer` leaves on its result, as the attribute `dualfit`."""

    described: Optimizer | None = None
    hooks: frozenset[int] = frozenset()  # the keys of the step hooks that it added


def origin_of(optimizer: Any) -> Origin:
    """Return what an optimizer was made from, which is nothing if the user made it."""
    found: Origin = getattr(optimizer, "dualfit", Origin())
    return found


def hooks_of(optimizer: Any) -> tuple[dict[int, Any], dict[int, Any]]:
    """Return the hooks that run before a step and after it, by their keys."""
    return optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks


def hook_keys(optimizer: Any) -> frozenset[int]:
    """Return the keys of all of an optimizer's step hooks."""
    return frozenset(key for hooks in hooks_of(optimizer) for key in hooks)
