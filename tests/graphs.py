"""Small random graphs whose shapes are both aligned and unaligned to the kernels' tiles."""

import numpy as np

from dffdm._engine.graph import GraphBuilder
from dffdm._engine.operations import (
    Add,
    AveragePool,
    Clip,
    Concat,
    Conv,
    Dense,
    GlobalAveragePool,
    HardSwish,
    Lrn,
    MaxPool,
    Multiply,
    PRelu,
    QuantizedConv,
    Relu,
    Sigmoid,
    Softmax,
    Swish,
    Upsample,
)


class RandomGraphBuilder(GraphBuilder):
    """Adds operations with seeded random weights. Each reads the last tensor by default."""

    def __init__(self, channels, seed=0):
        super().__init__(channels)
        self.rng = np.random.default_rng(seed)

    @property
    def last(self):
        return len(self.operations)

    def conv(self, outputs, size=1, stride=1, pads=None, groups=1, integer=False, source=None):
        source = self.last if source is None else source
        inputs = self.build(source).channels[source]
        size, stride = (v if isinstance(v, tuple) else (v, v) for v in (size, stride))
        shape = outputs, inputs // groups, *size
        weight = self.rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        bias = self.rng.normal(0, 0.3, outputs).astype(np.float32)
        pads = pads or (size[0] // 2, size[1] // 2) * 2
        conv = Conv(inputs=(source,), weight=weight, bias=bias, stride=stride, pads=pads, groups=groups)
        self.add(QuantizedConv.quantize(conv, self.rng.uniform(2, 4, inputs)) if integer else conv)
        return self

    def depthwise(self, size, stride=1, pads=None):
        channels = self.build(self.last).channels[-1]
        return self.conv(channels, size, stride, pads, channels)

    def append(self, op_type, *others, **parameters):
        self.add(op_type(inputs=(self.last, *others), **parameters))
        return self

    def relu(self):
        return self.append(Relu)

    def prelu(self):
        return self.append(PRelu, slope=self.rng.normal(0.2, 0.8, self.finish().channels[-1]).astype(np.float32))

    def dense(self, outputs, size=1):
        conv = self.conv(outputs, size, pads=(0, 0, 0, 0)).operations.pop()
        self.add(Dense(inputs=conv.inputs, weight=conv.weight, bias=conv.bias))
        return self

    def multiply(self, tensor):
        """Multiply `tensor` by the last one."""
        self.add(Multiply(inputs=(tensor, self.last)))
        return self

    def finish(self, *others):
        return self.build(self.last, *others)


def make_feature_pyramid(integer):
    builder = (
        RandomGraphBuilder(3)
        .conv(16, 6, 4, (1, 1, 1, 1), integer=integer)
        .relu()
        .conv(24, 3, 1, integer=integer)
        .relu()
    )
    skip = builder.last
    fine = builder.depthwise(3).conv(24, integer=integer).append(Add, skip).relu().last
    coarse = builder.depthwise(5, 2).relu().conv(40, integer=integer).relu().last
    return builder.conv(24).append(Upsample, fine).append(Add, fine).conv(15).finish(coarse)


def make_small_alexnet():
    builder = RandomGraphBuilder(3).conv(32, 11, 4).relu().append(Lrn, alpha=0.1)
    builder.append(MaxPool, size=(3, 3), stride=(2, 2), pads=(1, 1, 1, 1)).conv(64, 5, groups=2).relu()
    return builder.conv(48, 3).relu().append(MaxPool, size=(3, 3), pads=(1, 1, 1, 1)).finish()


def make_activation_graph(activate):
    """An activation alone, and fused into each op_type of step, with and without a residual."""
    builder = activate(RandomGraphBuilder(5))
    first = activate(builder.conv(53)).last
    second = activate(activate(builder.depthwise(3)).depthwise(5).append(Add, first)).last
    third = activate(activate(builder.conv(53, 3)).conv(53).append(Add, second)).last
    return activate(activate(builder.conv(53, 3).append(Add, third)).append(Upsample)).finish(1, first, second, third)


def make_squeeze_and_excite():
    builder = RandomGraphBuilder(3).conv(24, 3, 2).append(HardSwish).depthwise(5).relu()
    builder.append(GlobalAveragePool).dense(8).relu().dense(24).append(Clip, low=0.0, high=1.0).multiply(4).conv(
        24
    ).append(Add, 2)
    return (
        builder.conv(70).append(GlobalAveragePool).dense(133).append(HardSwish).dense(10).append(Softmax).finish(11, 12)
    )


ACTIVATIONS = {
    "prelu": RandomGraphBuilder.prelu,
    "clip": lambda builder: builder.append(Clip, low=0.25, high=1.5),
    "hard swish": lambda builder: builder.append(HardSwish),
    "sigmoid": lambda builder: builder.append(Sigmoid),
    "swish": lambda builder: builder.append(Swish),
}
POOL = {"size": (3, 4), "stride": (2, 3), "pads": (1, 2, 1, 0), "ceil_mode": True}

# name: (graph, input sizes)
CASES = {
    "pointwise": (RandomGraphBuilder(7).conv(83).finish(), [(1, 1), (3, 3), (9, 13)]),
    "image": (RandomGraphBuilder(3).conv(17, 3, 2).relu().finish(), [(5, 4), (31, 18)]),
    "non-square kernel": (RandomGraphBuilder(5).conv(9, (1, 4), (3, 1), (2, 0, 0, 3)).finish(), [(7, 6)]),
    "wide padding": (
        RandomGraphBuilder(2).conv(4, 1, 1, (2, 3, 1, 2)).depthwise(3, 1, (4, 4, 4, 4)).finish(),
        [(2, 3)],
    ),
    "small groups": (RandomGraphBuilder(12).conv(18, 3, groups=3).finish(), [(6, 7)]),
    "vector groups": (RandomGraphBuilder(10).conv(128, 2, 2, groups=2).finish(), [(6, 7)]),
    "channel multiplier": (RandomGraphBuilder(6).conv(12, 3, groups=6).finish(), [(4, 9)]),
    "depthwise 3": (RandomGraphBuilder(19).depthwise(3).relu().depthwise(3, 2).finish(), [(1, 1), (4, 15), (7, 33)]),
    "depthwise 5": (RandomGraphBuilder(32).depthwise(5).depthwise(5, 2).finish(), [(2, 2), (9, 31)]),
    "depthwise any": (RandomGraphBuilder(3).depthwise((2, 7), (1, 3)).finish(), [(5, 46)]),
    "depthwise residual": (RandomGraphBuilder(20).depthwise(3).append(Add, 0).relu().finish(), [(5, 11)]),
    "winograd large tile": (RandomGraphBuilder(20).conv(35, 3).relu().finish(), [(1, 1), (6, 6), (31, 38)]),
    "winograd small tile": (RandomGraphBuilder(112).conv(112, 3).append(Add, 0).relu().finish(), [(4, 4), (13, 22)]),
    "winograd smallest tile": (RandomGraphBuilder(400).conv(400, 3).append(Add, 0).relu().finish(), [(1, 1), (7, 6)]),
    "winograd stem": (RandomGraphBuilder(3).conv(24, 7, 2).relu().finish(), [(1, 1), (23, 30)]),
    "winograd unpadded": (RandomGraphBuilder(16).conv(16, 5, 1, (0, 0, 1, 0)).finish(), [(5, 5), (19, 14)]),
    "winograd strided": (RandomGraphBuilder(5).conv(16, 5, 2).finish(), [(9, 24)]),
    "integer": (RandomGraphBuilder(21).conv(53, 3, integer=True).relu().finish(), [(1, 2), (10, 11)]),
    "integer image": (RandomGraphBuilder(3).conv(16, 6, 4, (1, 1, 1, 1), integer=True).finish(), [(8, 8), (21, 35)]),
    "depthwise to bytes": (
        RandomGraphBuilder(19).depthwise(3).conv(9, integer=True).depthwise(5).relu().conv(20, integer=True).finish(),
        [(2, width) for width in (1, 2, 5, 10, 23, 24)],
    ),
    "pool": (
        RandomGraphBuilder(18).append(MaxPool, size=(3, 3), stride=(2, 2), pads=(1, 1, 1, 1)).finish(),
        [(1, 1), (8, 11)],
    ),
    "pool ceil": (
        RandomGraphBuilder(3).append(MaxPool, size=(2, 3), stride=(3, 2), ceil_mode=True).finish(),
        [(6, 8), (7, 9)],
    ),
    "lrn": (RandomGraphBuilder(37).append(Lrn, alpha=2.0).finish(), [(3, 19)]),
    "lrn even": (RandomGraphBuilder(3).append(Lrn, size=4, alpha=1.0, beta=0.5, bias=2.0).finish(), [(2, 5)]),
    "elementwise": (RandomGraphBuilder(5).relu().append(Add, 0).append(Upsample, factor=3).relu().finish(1), [(3, 4)]),
    "self addition": (RandomGraphBuilder(4).conv(8).append(Add, 1).finish(0, 1), [(3, 4)]),
    **{name: (make_activation_graph(activate), [(1, 1), (7, 17)]) for name, activate in ACTIVATIONS.items()},
    "steep sigmoid": (
        RandomGraphBuilder(3).append(Multiply, 0).append(Multiply, 1).conv(20).append(Sigmoid).finish(),
        [(20, 20)],
    ),
    "integer prelu": (RandomGraphBuilder(9).conv(20, 3, integer=True).prelu().conv(9, integer=True).finish(), [(6, 7)]),
    "clip to bytes": (
        RandomGraphBuilder(9).conv(20).append(Clip, low=-1.0, high=1.0).conv(9, integer=True).finish(),
        [(6, 7)],
    ),
    "lrn of sigmoid": (RandomGraphBuilder(5).append(Sigmoid).append(Lrn, alpha=2.0).finish(), [(3, 4)]),
    "average pool": (RandomGraphBuilder(18).append(AveragePool, **POOL).finish(), [(1, 2), (8, 10), (9, 11)]),
    "average pool with pads": (
        RandomGraphBuilder(3).append(AveragePool, **POOL, count_include_pad=True).finish(),
        [(1, 2), (8, 10)],
    ),
    "global pool": (RandomGraphBuilder(37).append(GlobalAveragePool).relu().finish(), [(1, 1), (7, 7), (40, 51)]),
    "product": (RandomGraphBuilder(19).conv(19).append(Multiply, 0).relu().finish(), [(1, 1), (5, 6)]),
    "spatial gate": (RandomGraphBuilder(19).conv(1, 3).append(Sigmoid).multiply(0).finish(), [(1, 1), (5, 6)]),
    "gate first": (RandomGraphBuilder(19).append(GlobalAveragePool).append(Multiply, 0).finish(), [(1, 1), (5, 6)]),
    "scalar gate": (RandomGraphBuilder(8).append(GlobalAveragePool).dense(1).multiply(0).finish(), [(5, 6)]),
    "concat": (
        RandomGraphBuilder(3).conv(16).append(Concat, 0).append(Concat, 1).append(Concat, 3).conv(5, 3).finish(3),
        [(1, 1), (4, 7)],
    ),
    "concat of vectors": (RandomGraphBuilder(16).conv(32).append(Concat, 0).relu().finish(), [(4, 7)]),
    "softmax": (RandomGraphBuilder(2).append(Softmax).conv(37).append(Softmax).finish(1), [(1, 1), (4, 7)]),
    "dense": (RandomGraphBuilder(20).dense(70, 3).prelu().dense(1000).finish(), [(3, 3)]),
    "dense of an image": (RandomGraphBuilder(3).dense(5, (7, 6)).finish(), [(7, 6)]),
    "squeeze and excite": (make_squeeze_and_excite(), [(2, 2), (15, 22)]),
    "feature pyramid": (make_feature_pyramid(integer=False), [(24, 40), (52, 36)]),
    "integer feature pyramid": (make_feature_pyramid(integer=True), [(24, 40), (104, 192)]),
    "alexnet": (make_small_alexnet(), [(17, 23), (150, 201)]),
}
