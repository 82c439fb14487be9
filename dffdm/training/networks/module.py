"""Runs any graph in PyTorch with its convolutions trainable, and turns the result back into a graph."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dffdm._engine.fusion import fuse_operations
from dffdm._engine.graph import Graph
from dffdm._engine.operations import Add, Conv, Lrn, MaxPool, Operation, QuantizedConv, Relu, Upsample
from dffdm.errors import require

WEIGHT_RMS = 0.15  # the RMS of the trainable weights, so that one learning rate suits every layer of every model


class Convolution(nn.Module):
    """Its weight is a trainable part times a fixed gain for each output, which undoes any batch norm folded into it."""

    gain: Tensor

    def __init__(self, conv: Conv, norm_gain: float | None, is_head: bool) -> None:
        super().__init__()
        require(conv.pads[:2] == conv.pads[2:], "a convolution with uneven padding cannot be trained")
        self.conv, self.is_head = conv, is_head
        weight = torch.tensor(conv.dequantize_weight() if isinstance(conv, QuantizedConv) else conv.weight).float()
        gain = weight.square().mean((1, 2, 3), keepdim=True).sqrt().clamp(min=1e-8) / WEIGHT_RMS
        self.register_buffer("gain", torch.ones_like(gain) if is_head else gain)
        self.weight = nn.Parameter((weight / self.gain).contiguous(memory_format=torch.channels_last))
        self.bias = nn.Parameter(torch.tensor(conv.bias).float())
        self.norm = None
        if norm_gain:
            self.norm = nn.BatchNorm2d(len(weight), momentum=0.03)
            nn.init.constant_(self.norm.weight, norm_gain)

    def forward(self, x: Tensor) -> Tensor:
        conv = self.conv
        arguments = self.weight * self.gain, self.bias, conv.stride, conv.pads[:2], 1, conv.groups
        if self.is_head:  # bfloat16 is too coarse for coordinates
            with torch.autocast(x.device.type, enabled=False):
                y = F.conv2d(x.float(), *arguments)
        elif x.is_cpu and conv.depthwise and (conv.size, conv.stride) != ((3, 3), (1, 1)) and self.weight.requires_grad:
            with torch.autocast("cpu", enabled=False):  # oneDNN's bfloat16 gradient for these is ten times slower
                y = F.conv2d(x.float(), *arguments).to(x.dtype)
        else:
            y = F.conv2d(x, *arguments)
        return y if self.norm is None else self.norm(y)

    @torch.no_grad()
    def export(self) -> Conv:
        weight, bias, conv = self.weight * self.gain, self.bias.clone(), self.conv
        if self.norm is not None:
            mean, variance = self.norm.get_buffer("running_mean"), self.norm.get_buffer("running_var")
            gain = self.norm.weight / (variance + self.norm.eps).sqrt()
            weight, bias = weight * gain[:, None, None, None], (bias - mean) * gain + self.norm.bias
        arrays = {"weight": weight.detach().cpu().contiguous().numpy(), "bias": bias.detach().cpu().numpy()}
        return Conv(inputs=conv.inputs, stride=conv.stride, pads=conv.pads, groups=conv.groups, **arrays)


class GraphModule(nn.Module):
    """With `batch_norm`, which training from a random start needs, each convolution that ends in a ReLU gets one."""

    def __init__(self, graph: Graph, batch_norm: bool = False) -> None:
        super().__init__()
        self.graph = graph
        # A residual branch starts with a small gain, so that a deep network starts as a shallow one.
        gains = {
            s.operation: 1 if s.residual is None else 0.4 for s in fuse_operations(graph) if s.activation and batch_norm
        }
        self.heads, self.convolutions = find_heads(graph), nn.ModuleDict()
        for index, operation in enumerate(graph.operations, 1):
            if isinstance(operation, Conv):
                self.convolutions[str(index)] = Convolution(operation, gains.get(operation), index in self.heads)

    def forward(self, x: Tensor, hook: Callable[[int, Tensor], None] | None = None) -> list[Tensor]:
        """NCHW in and out. `hook` is called with the value index and the input of each convolution."""
        values = [x]
        for index, operation in enumerate(self.graph.operations, 1):
            inputs = [values[i] for i in operation.inputs]
            if hook and isinstance(operation, Conv):
                hook(index, inputs[0])
            values.append(
                self.convolutions[str(index)](*inputs)
                if isinstance(operation, Conv)
                else _run_operation(operation, *inputs)
            )
        return [values[i] for i in self.graph.outputs]

    def export(self) -> Graph:
        """The network as it is now, in float32, with batch norm folded in."""
        indexed = enumerate(self.graph.operations, 1)
        operations = (self.convolutions[str(n)].export() if isinstance(op, Conv) else op for n, op in indexed)  # type: ignore[operator]
        return replace(self.graph, operations=tuple(operations))


def find_heads(graph: Graph) -> set[int]:
    """The value indices of the convolutions whose results reach an output through no other."""
    heads, pending = set(), list(graph.outputs)
    while pending:
        index = pending.pop()
        if index and isinstance(graph.operations[index - 1], Conv):
            heads.add(index)
        elif index:
            pending += graph.operations[index - 1].inputs
    return heads


def _run_operation(operation: Operation, x: Tensor, other: Tensor | None = None) -> Tensor:
    match operation:
        case Relu():
            return x.relu()
        case Add() if other is not None:
            return x + other
        case Upsample():
            x = F.interpolate(x, scale_factor=operation.factor).to(x.dtype)
            return x if other is None else x[..., : other.shape[2], : other.shape[3]]
        case MaxPool():
            require(operation.pads[:2] == operation.pads[2:], "pooling with uneven padding cannot be trained")
            return F.max_pool2d(x, operation.size, operation.stride, operation.pads[:2], ceil_mode=operation.ceil_mode)
        case Lrn():
            with torch.no_grad():  # the gain's own gradient is small, and would cost a third of a step
                channel = torch.arange(x.shape[1], device=x.device)
                offset = channel - channel[:, None] + (operation.size - 1) // 2
                window = ((offset >= 0) & (offset < operation.size)) * (operation.alpha / operation.size)
                gain = F.conv2d(x * x, window[..., None, None]).add_(operation.bias).pow_(-operation.beta)
            return x * gain
    raise NotImplementedError(type(operation).__name__)
