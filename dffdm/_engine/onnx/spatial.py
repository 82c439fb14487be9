"""Converts the spatial operators. Host post-processing has none of them, so each converts or raises ModelError."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dffdm._engine.onnx.constants import Dim
from dffdm._engine.onnx.nodes import Node
from dffdm._engine.onnx.views import BATCH, Builder
from dffdm._engine.operations import AveragePool, Conv, GlobalAveragePool, Lrn, MaxPool, Upsample
from dffdm._engine.simplify import make_affine
from dffdm.errors import require

# The coordinate and rounding modes under which resizing by an integer factor repeats each pixel.
REPEAT_MODES = {("asymmetric", "floor"), ("tf_half_pixel_for_nn", "floor")} | {
    (coordinates, rounding)
    for coordinates in ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
    for rounding in ("round_prefer_floor", "round_prefer_ceil")
}


def _compute_same_pads(builder: Builder, node: Node, x: int, size: Sequence[int], stride: Sequence[int]) -> list[int]:
    """As in ONNX's reference, they are negative for a pooling that skips pixels, but never for a convolution."""
    mode, is_pool = node.attributes["auto_pad"], node.operator != "Conv"
    require(mode in ("SAME_UPPER", "SAME_LOWER"), f"auto_pad {mode} is unknown")
    size_independent = all(s == 1 or (k == 1 and (s == 2 or not is_pool)) for k, s in zip(size, stride, strict=True))
    lengths = (1, 1) if size_independent else builder.require_static_size(x, f"auto_pad {mode} with a stride")
    totals = [k - 1 - (length - 1) % s for length, k, s in zip(lengths, size, stride, strict=True)]
    totals = totals if is_pool else [max(total, 0) for total in totals]
    top, left = (int((total + (mode == "SAME_LOWER")) / 2) for total in totals)
    return [top, left, totals[0] - top, totals[1] - left]


def _parse_window(builder: Builder, node: Node, x: int, size: Sequence[int]) -> dict[str, Any]:
    """Return the inputs, stride and pads of a convolution or pooling."""
    require(len(size) == 2, "only two-dimensional windows are supported")
    stride, pads = tuple(node.attributes.get("strides", (1, 1))), node.attributes.get("pads", (0,) * 4)
    if node.attributes.get("auto_pad", "") not in ("", "NOTSET", "VALID"):
        pads = _compute_same_pads(builder, node, x, size, stride)
        if min(pads[:2]) < 0:  # ONNX Runtime then starts inside the tensor, so a convolution crops it
            weight = np.zeros((builder.channels[x], 1, 1 - min(pads[0], 0), 1 - min(pads[1], 0)), np.float32)
            weight[..., -1, -1] = 1
            x = builder.add(Conv(inputs=(x,), weight=weight, bias=np.zeros(len(weight), "f4"), groups=len(weight)))
        pads = [max(pad, 0) for pad in pads]
    return {"inputs": (x,), "stride": stride, "pads": tuple(pads)}


def _convert_conv(builder: Builder, node: Node, x: int) -> int:
    weight, bias = builder.constants[node.inputs[1]], builder.constants.get_optional(node.inputs, 2)
    bias = np.zeros(len(weight), np.float32) if bias is None else bias
    window = _parse_window(builder, node, x, weight.shape[2:])
    return builder.add(Conv(weight=weight, bias=bias, groups=node.attributes.get("group", 1), **window))


def _convert_pool(builder: Builder, node: Node, x: int) -> int:
    size = tuple(node.attributes["kernel_shape"])
    window = _parse_window(builder, node, x, size)
    window.update(size=size, ceil_mode=bool(node.attributes.get("ceil_mode")))
    if node.operator == "MaxPool":
        return builder.add(MaxPool(**window))
    return builder.add(AveragePool(**window, count_include_pad=bool(node.attributes.get("count_include_pad"))))


def _convert_pad(builder: Builder, node: Node, x: int) -> int:
    """To a padded identity convolution, which is later folded into its consumer."""
    fill, axes = (builder.constants.get_optional(node.inputs, index) for index in (2, 3))
    pads = np.zeros((2, 4), int)
    pads[:, slice(None) if axes is None else axes] = builder.constants[node.inputs[1]].reshape(2, -1)
    require(not pads[:, :2].any(), "it may pad only the height and the width")
    require(fill is None or not fill.any() or not pads.any(), "it may pad only with zeros")
    ones = np.ones(builder.channels[x])
    return builder.add(replace(make_affine(x, ones, 0 * ones), pads=tuple(pads[:, 2:].ravel().tolist())))


def _convert_resize(builder: Builder, node: Node, x: int) -> int:
    attributes = node.attributes
    coordinates = attributes.get("coordinate_transformation_mode", "half_pixel")
    modes = coordinates, attributes.get("nearest_mode", "round_prefer_floor")
    require(attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch", "it must stretch to its size")
    axes = [axis % 4 for axis in attributes.get("axes", range(4))]
    if (scales_input := builder.constants.get_optional(node.inputs, 2)) is not None:
        scales = dict(zip(axes, scales_input, strict=True))
    else:
        sizes = dict(zip(axes, builder.constants[node.inputs[3]], strict=True))
        keeps_batch = sizes.get(0, BATCH) in (BATCH, builder.batch or 1)
        require(keeps_batch and sizes.get(1) in (None, builder.channels[x]), "it must keep the batch and the channels")
        height, width = sizes[2], sizes[3]
        if isinstance(height, Dim):
            require(height.axis == "h" and width == Dim(height.tensor, "w"), "its size must be another tensor's")
            return _upsample_to_match(builder, x, height.tensor, modes)
        input_height, input_width = builder.require_static_size(x, "the factor of a resize to a fixed size")
        scales = {2: height / input_height, 3: width / input_width}
        matches = [tensor for tensor, size in enumerate(builder.sizes) if size == (height, width)]
        if matches and any(scale % 1 for scale in scales.values()):
            return _upsample_to_match(builder, x, matches[-1], modes)
    factor, factors = int(scales[2]), [float(scales.get(axis, 1)) for axis in range(4)]
    require(factors == [1, 1, factor, factor], f"it must scale height and width by one integer factor, not {factors}")
    repeats = modes in REPEAT_MODES or (factor, *modes) == (2, "asymmetric", "round_prefer_floor")
    require(repeats, f"{' with '.join(modes)} is not supported")
    return builder.add(Upsample(inputs=(x,), factor=factor))


def _upsample_to_match(builder: Builder, x: int, target: int, modes: tuple[str, str]) -> int:
    """Resizing to the size of `target` equals doubling and cropping, if at most one pixel is cropped."""
    require(modes == ("asymmetric", "floor"), f"{' with '.join(modes)} is not supported for this size")
    for length in 512, 513, 511:
        sizes = zip(builder.probe_size(x, length), builder.probe_size(target, length), strict=True)
        require(all(abs(2 * a - b) <= 1 for a, b in sizes), "a resize to another tensor's size must double its own")
    return builder.add(Upsample(inputs=(x, target), factor=2))


# Each takes the engine tensor of the node's first input, and returns that of its output.
SPATIAL_CONVERTERS: dict[str, Callable[[Builder, Node, int], int]] = {
    "AveragePool": _convert_pool,
    "Conv": _convert_conv,
    "GlobalAveragePool": lambda builder, _, x: builder.add(GlobalAveragePool(inputs=(x,))),
    "LRN": lambda builder, node, x: builder.add(Lrn(inputs=(x,), **node.attributes)),
    "MaxPool": _convert_pool,
    "Pad": _convert_pad,
    "Resize": _convert_resize,
}
