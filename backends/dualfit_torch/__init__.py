"""dualfit on PyTorch: ordinary modules under autograd, recorded once and replayed."""

from dualfit_torch.trainer import TorchTrainer as Trainer

__all__ = ["Trainer"]
