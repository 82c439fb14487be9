"""Loads AlexNet's conv1-5, and rebuilds them with the detector's padding and pooling."""

import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.fft import dct

from dffdm import modelfile
from dffdm._engine.graph import Graph, GraphBuilder
from dffdm._engine.operations import Conv, Lrn, MaxPool, Relu
from dffdm._utils import extras
from dffdm._utils.arrays import Array, FloatArray
from dffdm.errors import ModelError, require

# Caffe's input is mean-subtracted BGR. dffdm's is also divided by its standard deviation, which is about this.
CAFFE_INPUT_STD = 60


def load_backbone(source: str | Path) -> Graph:
    """From a shipped model's name, a file of `train trunk` or `train alexnet`, or Caffe's AlexNet as ONNX or npz."""
    suffix = Path(source).suffix.lower()
    if suffix == ".onnx":
        operations = extras.import_optional("dffdm._engine.onnx.reading", "onnx").read_onnx_backbone(source).operations
    elif suffix == ".npz":
        operations = _read_npz(Path(source))
    else:
        model = modelfile.load(source)
        require("trunk" in model.graphs, f"{source}: this model has no AlexNet backbone")
        operations = model.graphs["trunk"].operations
        if model.kind == "trunk" and isinstance(operations[0], Conv):
            operations = (_fold_low_pass(operations[0]), *operations[1:])
    convs, norms = [op for op in operations if type(op) is Conv], [op for op in operations if type(op) is Lrn]
    is_caffe = suffix in (".onnx", ".npz") and bool(norms)  # torchvision's AlexNet has no LRN
    try:
        return _build_graph(convs, norms, is_caffe)
    except ModelError as error:
        raise ModelError(f"{source}: {error}") from None


def _fold_low_pass(conv: Conv) -> Conv:
    """Fold a 2x downsample and upsample into `conv`, since `train trunk` trains only on upsampled images."""
    radius = conv.size[0] // 2
    pixels, coarse = np.arange(-radius, radius + 1), np.arange(-radius, radius + 1)[:, None]
    upsample = np.maximum(1 - np.abs((pixels + 0.5) / 2 - 0.5 - coarse), 0).T
    downsample = np.mean([np.clip(2 * coarse + parity, -radius, radius) == pixels for parity in (0, 1)], axis=0)
    low_pass = upsample @ downsample
    return replace(conv, weight=(low_pass.T @ conv.weight @ low_pass).astype(conv.weight.dtype))


def _read_npz(path: Path) -> list[Conv | Lrn]:
    operations: list[Conv | Lrn] = [Lrn(inputs=(0,)), Lrn(inputs=(0,))]
    try:
        with np.load(path) as arrays:
            channels = 3
            for layer in range(1, 6):
                weight, bias = (arrays[f"conv{layer}_{suffix}"].astype(np.float32) for suffix in "wb")
                operations.append(Conv(inputs=(0,), weight=weight, bias=bias, groups=channels // weight.shape[1]))
                channels = len(weight)
    except (LookupError, ValueError, TypeError, EOFError, ZeroDivisionError, zipfile.BadZipFile) as error:
        raise ModelError(f"{path}: not an npz of conv1_w, conv1_b ... conv5_b ({error})") from None
    return operations


def _build_graph(convs: list[Conv], norms: list[Lrn], is_caffe: bool) -> Graph:
    require(
        len(convs) >= 5 and convs[0].weight.shape[1] == 3, "a backbone needs five convolutions and a 3-channel input"
    )
    require(all(size % 2 for conv in convs[:5] for size in conv.size), "its kernels must have odd sizes")
    if is_caffe:
        convs[0] = replace(convs[0], weight=convs[0].weight[:, ::-1].astype(np.float32) * CAFFE_INPUT_STD)
    builder, output = GraphBuilder(), 0
    for layer, conv in enumerate(convs[:5]):
        stride, pads = (1, 1) if layer else (4, 4), (conv.size[0] // 2, conv.size[1] // 2) * 2
        output = builder.add(replace(conv, inputs=(output,), stride=stride, pads=pads))
        output = builder.add(Relu(inputs=(output,)))
        if layer < min(len(norms), 2):
            output = builder.add(replace(norms[layer], inputs=(output,)))
        if layer in (0, 1, 4):
            stride = (1, 1) if layer == 4 else (2, 2)
            output = builder.add(MaxPool(inputs=(output,), size=(3, 3), stride=stride, pads=(1, 1, 1, 1)))
    return builder.build(output)


def fit_pca(cells: FloatArray, channels: int) -> tuple[Array, Array]:
    """The weight and bias of a PCA projection whose outputs have a mean variance of 1."""
    variances, axes = np.linalg.eigh(np.cov(cells, rowvar=False))
    # A DCT equalizes the variances by rotation. Whitening would amplify the noise in the weakest components.
    weight = dct(axes[:, -channels:], norm="ortho").T / np.sqrt(variances[-channels:].mean() + 1e-12)
    return weight.astype(np.float32), (-weight @ cells.mean(0)).astype(np.float32)


def append_projection(backbone: Graph, weight: FloatArray, bias: FloatArray) -> Graph:
    projection = Conv(inputs=backbone.outputs, weight=weight[:, :, None, None], bias=bias)
    return Graph(3, (*backbone.operations, projection), (len(backbone.operations) + 1,))
