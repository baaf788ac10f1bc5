"""The process-wide device and precision setting, and conversions between arrays and tensors."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

CPU = torch.device("cpu")


@dataclass(frozen=True, kw_only=True)
class ComputeSetting:
    """Where networks run, and in which floating-point type.

    Attributes:
        device: A torch device name. With None, training uses CUDA if it is available, and
            inference uses the CPU.
        precision: With "auto", forward passes use bfloat16 if the device supports it natively.
    """

    device: str | None = None
    precision: Literal["auto", "float32", "bfloat16"] = "auto"


_setting = ComputeSetting()


def configure_compute(setting: ComputeSetting) -> ComputeSetting:
    """Apply `setting` to this process, before any network is loaded; return the previous one."""
    global _setting
    previous, _setting = _setting, setting
    return previous


def get_inference_device() -> torch.device:
    """Return the device of loaded networks, and of networks that have finished training."""
    return torch.device(_setting.device or "cpu")


def get_training_device() -> torch.device:
    """Return the device of networks that are being trained."""
    return torch.device(_setting.device or ("cuda" if torch.cuda.is_available() else "cpu"))


def get_device(network: nn.Module) -> torch.device:
    """Return the device that holds the parameters of `network`, where its inputs must be."""
    return next(network.parameters()).device


def autocast(device: torch.device | None = None) -> torch.autocast:
    """Return the precision context for forward passes on `device` (default: inference's).

    The context applies to the current thread only.
    """
    device = device or get_inference_device()
    is_cuda = device.type == "cuda"
    if _setting.precision != "auto":
        enabled = _setting.precision == "bfloat16"
    elif is_cuda:
        enabled = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        enabled = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast("cuda" if is_cuda else "cpu", torch.bfloat16, enabled=enabled)


def to_tensor(array: ArrayLike, device: torch.device) -> Tensor:
    """Copy `array` to a float32 tensor on `device`."""
    return torch.from_numpy(np.array(array, dtype=np.float32, order="C")).to(device)


def to_array(tensor: Tensor) -> NDArray[np.float32]:
    """Convert `tensor`, on any device and in any precision, to a float32 array."""
    return tensor.detach().float().cpu().numpy()
