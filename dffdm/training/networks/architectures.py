"""The shipped networks as graphs with random weights. A new model starts with the shipped one's settings."""

import numpy as np

from dffdm import modelfile
from dffdm._detection.cascade.settings import BOX_AND_LANDMARK_CHANNELS, BOX_CHANNELS, PROPOSAL_GRAPH
from dffdm._detection.landmarks.settings import EYE_OUTPUT_CHANNELS, LANDMARK_GRAPH, OUTPUT_CHANNELS
from dffdm._engine.graph import Graph, GraphBuilder
from dffdm._engine.operations import Add, Conv, Lrn, MaxPool, Relu, Upsample
from dffdm._geometry.blendshapes import BLENDSHAPE_NAMES
from dffdm.modelfile import Model

PART_GRID_SIZE = 5  # the backbone's head classifies a cell by the part of a face that it lies on
INITIAL_LOGIT = -4.0  # the logit that scores start from
MOBILENET_BLOCKS = ((48, 1), (96, 2), (96, 1), (192, 2), (192, 1), (384, 2), *[(384, 1)] * 5, (768, 2), (768, 1))


class NetworkBuilder(GraphBuilder):
    def __init__(self, seed: int, input_channels: int = 3) -> None:
        super().__init__(input_channels)
        self.rng = np.random.default_rng(seed)

    def get_channels(self, value: int) -> int:
        return self.build(value).channels[value]

    def conv(self, x: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1, padded: bool = True) -> int:
        shape = outputs, self.get_channels(x) // groups, size, size
        weight = self.rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:])))
        pad = (size - 1) // 2 if size % 2 else (size - stride) // 2
        geometry = {"stride": (stride, stride), "pads": (pad * padded,) * 4, "groups": groups}
        return self.add(Conv(inputs=(x,), weight=weight, bias=np.zeros(outputs, np.float32), **geometry))  # type: ignore[arg-type]

    def relu(self, x: int) -> int:
        return self.add(Relu(inputs=(x,)))

    def dense(self, x: int, outputs: int, size: int) -> int:
        """Over all of a map of `size` cells each way."""
        return self.relu(self.conv(x, outputs, size, padded=False))

    def depthwise(self, x: int, size: int, stride: int) -> int:
        return self.conv(x, self.get_channels(x), size, stride, self.get_channels(x))

    def block(self, x: int, outputs: int, size: int, stride: int = 1) -> int:
        """Depthwise, pointwise and ReLU; residual unless it strides."""
        y = self.conv(self.depthwise(x, size, stride), outputs)
        return self.relu(y if stride > 1 else self.add(Add(inputs=(y, x))))

    def blocks(self, x: int, *sizes: int) -> int:
        for size in sizes:
            x = self.block(x, self.get_channels(x), size)
        return x

    def residual_stages(self, x: int, *widths: int) -> int:
        """For each width, a strided 3x3 convolution and a residual one."""
        for width in widths:
            x = self.relu(self.conv(x, width, 3, 2))
            x = self.relu(self.add(Add(inputs=(self.conv(x, width, 3), x))))
        return x

    def merge(self, coarse: int, fine: int) -> int:
        return self.add(Add(inputs=(self.add(Upsample(inputs=(coarse, fine))), fine)))

    def head(self, x: int, anchor_channels: int, anchors: int = 1, logit: float = INITIAL_LOGIT) -> int:
        weight = self.rng.standard_normal((anchor_channels * anchors, self.get_channels(x), 1, 1), np.float32) / 100
        bias = np.tile(np.array([logit] + [0] * (anchor_channels - 1), np.float32), anchors)
        return self.add(Conv(inputs=(x,), weight=weight, bias=bias))


def create_landmark_model(seed: int) -> Model:
    settings = modelfile.load(modelfile.SHIPPED_DETAILS).settings | {"eyes": None}
    return Model("landmarks", settings, {LANDMARK_GRAPH: build_landmark_network(seed)})


def create_cascade(name: str, seed: int, has_landmarks: bool) -> Model:
    """`front` or `ssd`. Without landmarks to learn from, `front` predicts none."""
    settings = modelfile.load(name).settings
    if name == "ssd":
        return Model("cascade", settings, {PROPOSAL_GRAPH: build_ssd(seed)})
    channels = BOX_AND_LANDMARK_CHANNELS if has_landmarks else BOX_CHANNELS
    graphs = {
        PROPOSAL_GRAPH: build_proposal_network(seed, channels),
        "coarse_refinement": build_coarse_refinement_network(seed, channels),
        "fine_refinement": build_fine_refinement_network(seed, channels),
    }
    return Model("cascade", settings | {"refine_landmarks": has_landmarks}, graphs)


def build_proposal_network(seed: int, anchor_channels: int = BOX_AND_LANDMARK_CHANNELS) -> Graph:
    """The small network that `front` runs on every frame."""
    net = NetworkBuilder(seed)
    stem = net.relu(net.conv(0, 16, 6, 4))
    fine = net.blocks(net.relu(net.conv(stem, 48, 3, 2)), 3, 3, 3)
    middle = net.blocks(net.block(fine, 80, 5, 2), 3, 5, 3, 5, 3)
    coarse = net.blocks(net.block(middle, 128, 5, 2), 3, 3, 3, 3)
    middle = net.blocks(net.merge(net.conv(coarse, 80), middle), 3, 3)
    fine = net.blocks(net.merge(net.conv(middle, 48), fine), 3)
    return net.build(*(net.head(level, anchor_channels) for level in (fine, middle, coarse)))


def build_coarse_refinement_network(seed: int, anchor_channels: int = BOX_AND_LANDMARK_CHANNELS) -> Graph:
    """Dense 3x3 layers, which the engine runs in int8 at 1.5 times the rate of depthwise blocks."""
    net = NetworkBuilder(seed)
    x = net.residual_stages(net.relu(net.conv(0, 16, 4, 2)), 32, 80, 96)
    return net.build(net.head(net.dense(x, 160, 3), anchor_channels, logit=0))


def build_fine_refinement_network(seed: int, anchor_channels: int = BOX_AND_LANDMARK_CHANNELS) -> Graph:
    """MobileNet without its coarsest level."""
    return _build_mobilenet(seed, anchor_channels, anchors=1, levels=2)


def build_ssd(seed: int) -> Graph:
    return _build_mobilenet(seed, BOX_CHANNELS, anchors=2, levels=3)


def _build_mobilenet(seed: int, anchor_channels: int, anchors: int, levels: int) -> Graph:
    """Version 1 at width 0.75. The finest head also reads the middle level, which has a larger receptive field."""
    net = NetworkBuilder(seed)
    maps = [net.relu(net.conv(0, 24, 3, 2))]
    for width, stride in MOBILENET_BLOCKS[: 7 + 2 * levels]:
        maps.append(net.relu(net.conv(net.relu(net.depthwise(maps[-1], 3, stride)), width)))
    fine = net.head(maps[5], anchor_channels, anchors)
    fine = net.merge(net.head(maps[11], anchor_channels, anchors, logit=0), fine)
    return net.build(fine, *(net.head(level, anchor_channels, anchors) for level in maps[11::2]))


def build_landmark_network(seed: int) -> Graph:
    net = NetworkBuilder(seed)
    x = net.blocks(net.relu(net.conv(0, 32, 6, 4)), 3, 3)
    x = net.blocks(net.block(x, 64, 5, 2), 3, 3, 3, 3)
    x = net.blocks(net.block(x, 128, 5, 2), 3, 3, 3, 3, 3)
    x = net.relu(net.conv(net.blocks(net.block(x, 192, 3, 2), 3), 64))
    return net.build(net.head(net.dense(x, 256, 3), OUTPUT_CHANNELS, logit=0))


def build_blendshape_branch(seed: int, input_channels: int, input_size: int) -> Graph:
    """It reads a feature map of the landmark network."""
    net = NetworkBuilder(seed, input_channels)
    x = net.dense(net.relu(net.conv(0, 32)), 128, input_size)
    x = net.relu(net.add(Add(inputs=(net.conv(x, 128), x))))
    return net.build(net.head(x, 1, len(BLENDSHAPE_NAMES), logit=-2.5))


def build_eye_network(seed: int) -> Graph:
    """For 28x28 pixels."""
    net = NetworkBuilder(seed)
    x = net.residual_stages(net.relu(net.conv(0, 16, 4, 2)), 32, 48)
    return net.build(net.head(net.dense(x, 96, 4), EYE_OUTPUT_CHANNELS, logit=0))


def build_alexnet(seed: int) -> Graph:
    """AlexNet's conv1-5 with same-padding and pool5 at stride 1. The last operation is a head to train it by."""
    net, x = NetworkBuilder(seed), 0
    for outputs, size, stride, groups in ((96, 11, 4, 1), (256, 5, 1, 2)):
        x = net.relu(net.conv(x, outputs, size, stride, groups))
        x = net.add(Lrn(inputs=(x,), alpha=1e-4 * 32**2))  # AlexNet's, for activations 32 times smaller
        x = net.add(MaxPool(inputs=(x,), size=(3, 3), stride=(2, 2), pads=(1, 1, 1, 1)))
    for outputs, groups in ((384, 1), (384, 2), (256, 2)):
        x = net.relu(net.conv(x, outputs, 3, 1, groups))
    x = net.add(MaxPool(inputs=(x,), size=(3, 3), pads=(1, 1, 1, 1)))
    return net.build(net.head(x, 1 + PART_GRID_SIZE**2 + 2, logit=0))
