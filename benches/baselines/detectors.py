"""Published face detectors, with pre- and post-processing that is as fast as NumPy and OpenCV allow."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import NamedTuple

import cv2
import cv2.data
import numpy as np
import onnx
import onnxruntime

from .models import create_session, find_model

type Array = np.ndarray
type Detect = Callable[[Array], Array]
type Decode = Callable[[list[Array], tuple[int, int], float], Array]  # from outputs, input shape and threshold to rows

ROW_LENGTH = 15
# Each pyramid level's stride, and its anchor count per cell.
YUNET_LEVELS = ((8, 1), (16, 1), (32, 1))
SCRFD_LEVELS = ((8, 2), (16, 2), (32, 2))
BLAZEFACE_LEVELS = ((8, 2), (16, 6))
BLAZEFACE_SIZE = 128
CENTERFACE_STRIDE = 4


class Baseline(NamedTuple):
    build: Callable[[int | None, float, int], Detect]
    threshold: float  # the publisher's default


def make_detector(name: str, input_size: int | None = None, threshold: float | None = None, threads: int = 1) -> Detect:
    """Return a function from a uint8 HxWx3 RGB image to float32 rows, in order of descending score.

    A row is x, y, width, height, the score, and x and y of the eyes, nose and mouth corners (the image's left first),
    in the image's pixels. Boxes are not clipped. The function reuses its buffers, so each thread needs its own.

    Args:
        name: a key of `DETECTORS`.
        input_size: the longest side that an image is resized to; None keeps its size. BlazeFace always uses 128.
        threshold: the minimum score; None is the publisher's default.
        threads: also set for OpenCV, for the whole process.
    """
    if name not in DETECTORS:
        raise ValueError(f"unknown detector {name!r}; choose from {', '.join(DETECTORS)}")
    build, default_threshold = DETECTORS[name]
    cv2.setNumThreads(threads)
    return build(input_size, default_threshold if threshold is None else threshold, threads)


def _make_empty_rows() -> Array:
    return np.empty((0, ROW_LENGTH), np.float32)


def _compute_resize(height: int, width: int, input_size: int | None) -> tuple[int, int, Array]:
    """Return the resized height and width, and the factors that map a row back to the image's pixels."""
    scale = input_size / max(height, width) if input_size else 1
    resized_height, resized_width = max(1, round(height * scale)), max(1, round(width * scale))
    factors = [width / resized_width, height / resized_height]
    return resized_height, resized_width, np.float32(factors * 2 + [1] + factors * 5)


@lru_cache(64)
def _make_anchors(shape: tuple[int, int], levels: tuple[tuple[int, int], ...]) -> Array:
    """Return x, y and the stride of every anchor."""
    grids = []
    for stride, count in levels:
        y, x = np.mgrid[: shape[0] : stride, : shape[1] : stride].reshape(2, -1)
        grids.append(np.c_[x, y, np.full_like(x, stride)].repeat(count, 0))
    return np.concatenate(grids, dtype=np.float32)


def _decode_yunet(outputs: list[Array], shape: tuple[int, int], threshold: float) -> Array:
    squared_scores = (np.concatenate(outputs[:3], 1) * np.concatenate(outputs[3:6], 1)).ravel()
    kept = (squared_scores > threshold**2).nonzero()[0]
    if not len(kept):
        return _make_empty_rows()
    anchors = _make_anchors(shape, YUNET_LEVELS)[kept]
    origins, strides = anchors[:, :2], anchors[:, 2:]
    boxes = np.concatenate(outputs[6:9], 1)[0, kept]
    sizes = np.exp(boxes[:, 2:]) * strides
    corners = origins + boxes[:, :2] * strides - sizes / 2
    landmarks = (np.concatenate(outputs[9:], 1)[0, kept] * strides).reshape(-1, 5, 2) + origins[:, None]
    return np.concatenate([corners, sizes, np.sqrt(squared_scores[kept, None]), landmarks.reshape(-1, 10)], 1)


def _decode_scrfd(outputs: list[Array], shape: tuple[int, int], threshold: float) -> Array:
    scores = np.concatenate(outputs[:3], 1).ravel()
    kept = (scores > threshold).nonzero()[0]
    if not len(kept):
        return _make_empty_rows()
    anchors = _make_anchors(shape, SCRFD_LEVELS)[kept]
    origins, strides = anchors[:, :2], anchors[:, 2:]
    distances = np.concatenate(outputs[3:6], 1)[0, kept] * strides  # to the left, top, right and bottom edges
    corners, sizes = origins - distances[:, :2], distances[:, :2] + distances[:, 2:]
    landmarks = (np.concatenate(outputs[6:], 1)[0, kept] * strides).reshape(-1, 5, 2) + origins[:, None]
    return np.concatenate([corners, sizes, scores[kept, None], landmarks.reshape(-1, 10)], 1)


def _decode_centerface(outputs: list[Array], shape: tuple[int, int], threshold: float) -> Array:
    y, x = (outputs[0][0, 0] > threshold).nonzero()
    scores, log_sizes, offsets, landmarks = (output[0, :, y, x] for output in outputs)  # every pair is y, x
    sizes = CENTERFACE_STRIDE * np.exp(log_sizes[:, ::-1])
    corners = CENTERFACE_STRIDE * (np.stack([x, y], 1, dtype=np.float32) + offsets[:, ::-1] + 0.5) - sizes / 2
    landmarks = landmarks.reshape(-1, 5, 2)[..., ::-1] * sizes[:, None] + corners[:, None]
    return np.concatenate([corners, sizes, scores, landmarks.reshape(-1, 10)], 1)


def _load_dynamic_model(filename: str) -> bytes:
    """Return the model with a batch of one, a dynamic height and width, and its weights as constants."""
    model = onnx.load(find_model(filename))
    graph = model.graph
    weight_names = {weight.name for weight in graph.initializer}
    input_name = next(value.name for value in graph.input if value.name not in weight_names)
    del graph.input[:], graph.value_info[:]
    graph.input.append(
        onnx.helper.make_tensor_value_info(input_name, onnx.TensorProto.FLOAT, [1, 3, "height", "width"])
    )
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    return model.SerializeToString()


def _build_onnx_detector(
    filename: str,
    decode: Decode,
    input_size: int | None,
    threshold: float,
    threads: int,
    *,
    iou_threshold: float,
    bgr: bool = False,
    mean: float = 0,
    gain: float = 1,
) -> Detect:
    model = _load_dynamic_model(filename)

    @cache
    def get_session(shape: tuple[int, ...]) -> tuple[onnxruntime.InferenceSession, str, list[str]]:
        session = create_session(model, threads, shape)
        return session, session.get_inputs()[0].name, [output.name for output in session.get_outputs()]

    @lru_cache(4)
    def get_buffers(image_height: int, image_width: int) -> tuple[Array, Array, Array]:
        """Return the input tensor, padded with black to a multiple of 32, its view for the image, and row factors."""
        height, width, factors = _compute_resize(image_height, image_width, input_size)
        tensor = np.full((1, 3, height + -height % 32, width + -width % 32), -mean * gain, np.float32)
        return tensor, tensor[0, :: -1 if bgr else 1, :height, :width], factors

    def detect(image: Array) -> Array:
        tensor, view, factors = get_buffers(*image.shape[:2])
        if view.shape[1:] != image.shape[:2]:
            image = cv2.resize(image, view.shape[:0:-1])
        view[...] = image.transpose(2, 0, 1)
        if mean:
            view -= mean
            view *= gain
        # A fixed shape runs faster, but native sizes are too many to have a session each.
        session, input_name, output_names = get_session(tensor.shape[2:] if input_size else ())
        rows = decode(session.run(output_names, {input_name: tensor}), tensor.shape[2:], threshold)
        return rows[cv2.dnn.NMSBoxes(rows[:, :4], rows[:, 4], 0, iou_threshold)] * factors if len(rows) else rows

    return detect


def _apply_weighted_nms(rows: Array, iou_threshold: float) -> Array:
    """MediaPipe's rule: the top row keeps its score, and takes the weighted mean position of those that overlap it."""
    rows, merged = rows[np.argsort(-rows[:, 4])], []
    while len(rows):
        low, sizes = rows[:, :2], rows[:, 2:4]
        high, areas = low + sizes, sizes.prod(1)
        intersections = np.maximum(np.minimum(high, high[0]) - np.maximum(low, low[0]), 0).prod(1)
        is_overlapping = intersections > iou_threshold * (areas + areas[0] - intersections)
        is_overlapping[0] = True
        weights = rows[:, 4] * is_overlapping
        merged.append(weights @ rows / weights.sum())
        merged[-1][4] = rows[0, 4]
        rows = rows[~is_overlapping]
    return np.array(merged)


def _build_blazeface(input_size: int | None, threshold: float, threads: int) -> Detect:
    from ai_edge_litert.interpreter import Interpreter  # applies XNNPACK by default

    interpreter = Interpreter(str(find_model("face_detection_short_range.tflite")), num_threads=threads)
    interpreter.allocate_tensors()
    tensors = interpreter.get_input_details() + interpreter.get_output_details()
    get_input, get_regressions, get_logits = (interpreter.tensor(tensor["index"]) for tensor in tensors)
    anchors = _make_anchors((BLAZEFACE_SIZE, BLAZEFACE_SIZE), BLAZEFACE_LEVELS)
    centers = anchors[:, :2] + anchors[:, 2:] / 2
    min_logit = np.log(max(threshold, 1e-30) / max(1 - threshold, 1e-30))
    # Column 4 is a placeholder for the score. The model has one mouth point, which stands for both corners.
    columns = np.array([0, 1, 2, 3, 0, 4, 5, 6, 7, 8, 9, 10, 11, 10, 11])

    @lru_cache(4)
    def get_buffers(image_height: int, image_width: int) -> tuple[Array, Array, Array, Array]:
        """Return the black letterbox, its view for the image, each anchor's row offsets, and row factors."""
        height, width, factors = _compute_resize(image_height, image_width, BLAZEFACE_SIZE)
        letterbox = np.zeros((BLAZEFACE_SIZE, BLAZEFACE_SIZE, 3), np.uint8)
        top, left = (BLAZEFACE_SIZE - height) // 2, (BLAZEFACE_SIZE - width) // 2
        origins = centers - np.float32([left, top])
        offsets = np.hstack([origins, np.zeros((len(origins), 3), np.float32), *[origins] * 5])
        return letterbox, letterbox[top : top + height, left : left + width], offsets, factors

    def detect(image: Array) -> Array:
        letterbox, view, offsets, factors = get_buffers(*image.shape[:2])
        cv2.resize(image, view.shape[1::-1], view)
        cv2.addWeighted(letterbox, 1 / 127.5, letterbox, 0, -1, get_input()[0], cv2.CV_32F)
        interpreter.invoke()
        logits = get_logits().ravel()
        kept = (logits > min_logit).nonzero()[0]
        if not len(kept):
            return _make_empty_rows()
        rows = get_regressions()[0, kept[:, None], columns] + offsets[kept]
        rows[:, :2] -= rows[:, 2:4] / 2
        rows[:, 4] = 1 / (1 + np.exp(-logits[kept]))
        return _apply_weighted_nms(rows, 0.3) * factors

    return detect


def _build_haar(input_size: int | None, threshold: float, threads: int) -> Detect:
    """Viola-Jones. Its landmarks are NaN."""
    file = cv2.data.haarcascades + "haarcascade_frontalface_default.xml"
    cascade = cv2.CascadeClassifier(file)  # type: ignore[attr-defined]  # OpenCV 5 lacks it, and `bench` installs 4

    def detect(image: Array) -> Array:
        height, width, factors = _compute_resize(*image.shape[:2], input_size)
        if (height, width) != image.shape[:2]:
            image = cv2.resize(image, (width, height))
        gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        boxes, _, logits = cascade.detectMultiScale3(gray, scaleFactor=1.1, minNeighbors=3, outputRejectLevels=True)
        rows = np.full((len(boxes), ROW_LENGTH), np.nan, np.float32)
        rows[:, :4] = np.reshape(boxes, (-1, 4))
        rows[:, 4] = 1 / (1 + np.exp(-np.ravel(logits)))
        rows = rows[rows[:, 4] > threshold]
        return rows[np.argsort(-rows[:, 4])] * factors

    return detect


_build_yunet = partial(_build_onnx_detector, iou_threshold=0.3, bgr=True)
_build_scrfd = partial(_build_onnx_detector, iou_threshold=0.4, mean=127.5, gain=1 / 128)
DETECTORS = {
    "yunet_n": Baseline(partial(_build_yunet, "yunet_n_dynamic.onnx", _decode_yunet), 0.6),
    "yunet_s": Baseline(partial(_build_yunet, "yunet_s_dynamic.onnx", _decode_yunet), 0.6),
    "scrfd_500m": Baseline(partial(_build_scrfd, "scrfd_500m_kps.onnx", _decode_scrfd), 0.5),
    "scrfd_2.5g": Baseline(partial(_build_scrfd, "scrfd_2.5g_kps.onnx", _decode_scrfd), 0.5),
    "centerface": Baseline(
        partial(_build_onnx_detector, "centerface.onnx", _decode_centerface, iou_threshold=0.3), 0.35
    ),
    "blazeface": Baseline(_build_blazeface, 0.5),
    "haar": Baseline(_build_haar, 0.0),
}
