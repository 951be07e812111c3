"""dualfit on PyTorch: ATen kernels replayed over flat, reused buffers."""

from dualfit_torch.trainer import TorchTrainer as Trainer

__all__ = ["Trainer"]
