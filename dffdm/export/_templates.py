"""The pipeline of _detection/sliding_window/templates.py in ONNX operators."""

import numpy as np

from dffdm._detection.sliding_window.templates import INPUT_AREA, STRIDE, TemplateOptions, TemplatePipeline
from dffdm._engine.onnx.expressions import Tensor, stack
from dffdm._engine.onnx.writing import write_graph
from dffdm._utils.arrays import Array, FloatArray
from dffdm.export import _boxes
from dffdm.export._boxes import SCORE
from dffdm.export._resampling import preprocess

INVALID_LOGIT = -1e9


def detect(image: Tensor, pipeline: TemplatePipeline) -> Tensor:
    """One scored box in image pixels. Its score is negative if no template fits."""
    height, width = image.dim(0), image.dim(1)
    scale = (INPUT_AREA / (width * height)).op("Sqrt")
    input_width, input_height = ((size * scale).op("Round").maximum(1) for size in (width, height))
    features = write_graph(pipeline.compiled.model.graphs["trunk"], preprocess(image, input_width, input_height))[0]
    best = _select_best_box(_find_candidates(features, pipeline), pipeline.options)
    scores = (best[:, SCORE] > INVALID_LOGIT).op("Where", best[:, SCORE].op("Sigmoid"), -1.0)
    scale_x, scale_y = width / input_width, height / input_height
    return _boxes.replace_scores(best * stack(scale_x, scale_y, scale_x, scale_y, scale_x), scores)


def _find_candidates(features: Tensor, pipeline: TemplatePipeline) -> Tensor:
    compiled = pipeline.compiled
    heights, widths = compiled.sizes.T
    rows, columns = features.dim(2), features.dim(3)
    kernels = _build_kernels(compiled.weights, compiled.sizes)
    products = features.op("Conv", kernels, pads=[0, 0, *(size - 1 for size in kernels.shape[2:])])[0]
    fits_y = rows.range()[:, None] + heights[:, None, None] <= rows
    fits_x = columns.range() + widths[:, None, None] <= columns
    products = (fits_y & fits_x).op("Where", products, INVALID_LOGIT).reshape(0, -1)
    best, index = products.reduce("Max", 1), products.op("ArgMax", axis=1, keepdims=0).astype(np.float32)
    top = ((index + 0.5) / columns).op("Floor")
    left = index - top * columns
    is_valid = (best > INVALID_LOGIT) & (pipeline.min_face * rows.minimum(columns) <= compiled.long_sides)
    logits = is_valid.op("Where", best * compiled.gains + compiled.biases, INVALID_LOGIT)
    return stack(left * STRIDE, top * STRIDE, (left + widths) * STRIDE, (top + heights) * STRIDE, logits)


def _build_kernels(weights: Array, sizes: Array) -> FloatArray:
    """Zero-pad the templates to one size, so that one convolution scores them all."""
    kernels = np.zeros((len(sizes), *sizes.max(0), weights.shape[1]), np.float32)
    for kernel, (height, width), cells in zip(kernels, sizes, np.split(weights, sizes.prod(1).cumsum()), strict=False):
        kernel[:height, :width] = cells.reshape(height, width, -1)
    return kernels.transpose(0, 3, 1, 2)


def _select_best_box(rows: Tensor, options: TemplateOptions) -> Tensor:
    logits, areas = rows[:, SCORE], _boxes.compute_area(rows)
    margins, ious = logits[:, None] - logits, _boxes.compute_iou(rows, rows)
    suppresses = (margins > options.score_margin) & (ious > options.overlap)
    is_kept = _boxes.resolve_suppression(suppresses, logits > INVALID_LOGIT)
    is_larger = (areas[:, None] > areas) | ((areas[:, None] >= areas) & (margins > 0))
    contains = _boxes.compute_intersection(rows, rows) > options.inside * areas
    is_kept = _boxes.resolve_suppression(is_larger & contains & (margins >= -options.size_margin), is_kept)
    best = is_kept.op("Where", logits, INVALID_LOGIT).op("ArgMax")
    if not options.blend:
        return rows[best]
    votes = (ious[best] >= options.overlap).op("Where", logits, 2 * INVALID_LOGIT)
    return _boxes.replace_scores((votes.op("Softmax") @ rows).op("Round"), logits[best])
