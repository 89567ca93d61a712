"""PyTorch's quantized tensors, as a dict of their integers and parameters."""

from typing import Any

from ._arrays import is_torch
from ._dtypes import library


def is_quantized(value: Any) -> bool:
    """Whether `value` is a quantized PyTorch tensor."""
    return is_torch(value) and bool(value.is_quantized)


def split(tensor: Any) -> dict[str, Any]:
    """The parts of a quantized tensor, from which `join` makes it again."""
    torch = library("torch")
    if tensor.dtype not in (torch.qint8, torch.quint8, torch.qint32):
        raise TypeError(f"{tensor.dtype} is not supported: save its int_repr()")
    if tensor.qscheme() == torch.per_tensor_affine:
        parameters = {"scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}
    else:
        parameters = {
            "scale": tensor.q_per_channel_scales(),
            "zero_point": tensor.q_per_channel_zero_points(),
            "axis": tensor.q_per_channel_axis(),
        }
    return {"values": tensor.int_repr(), **parameters}


def join(parts: dict[str, Any]) -> Any:
    """The quantized tensor with these parts."""
    torch, values = library("torch"), parts["values"]
    scale, zero_point = parts["scale"], parts["zero_point"]
    if "axis" not in parts:
        return torch._make_per_tensor_quantized_tensor(values, scale, zero_point)
    # PyTorch's kernels trust these shapes.
    channels = torch.Tensor.size(values, parts["axis"])
    if parts["axis"] < 0 or {torch.Tensor.size(it) for it in (scale, zero_point)} != {(channels,)}:
        raise ValueError("the parameters are not one for each channel")
    return torch._make_per_channel_quantized_tensor(values, scale, zero_point, parts["axis"])
