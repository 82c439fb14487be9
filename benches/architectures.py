"""Well-known networks, from their papers' tables, with random weights. `python architectures.py DIR` exports them."""

import sys
import warnings
from functools import partial
from pathlib import Path

import torch
from torch import nn


def make_conv_block(inputs, outputs, size=1, stride=1, groups=1, activation=None, padding=None):
    conv = nn.Conv2d(
        inputs, outputs, size, stride, size // 2 if padding is None else padding, groups=groups, bias=False
    )
    last = nn.PReLU(outputs) if activation is nn.PReLU else (activation or nn.Identity)()
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), last)


class Residual(nn.Module):
    def __init__(self, branch, shortcut=None):
        super().__init__()
        self.branch, self.shortcut = branch, shortcut or nn.Identity()

    def forward(self, x):
        return self.branch(x) + self.shortcut(x)


class SqueezeAndExcite(nn.Sequential):
    def __init__(self, channels):
        reduced_channels = -(-channels // 32) * 8
        squeeze, excite = nn.Conv2d(channels, reduced_channels, 1), nn.Conv2d(reduced_channels, channels, 1)
        super().__init__(nn.AdaptiveAvgPool2d(1), squeeze, nn.ReLU(), excite, nn.Hardsigmoid())

    def forward(self, x):
        return super().forward(x) * x


def make_bottleneck(inputs, expanded, outputs, size, stride, activation, has_se=False):
    layers = [make_conv_block(inputs, expanded, activation=activation)] if expanded != inputs else []
    layers += [
        make_conv_block(expanded, expanded, size, stride, expanded, activation),
        *([SqueezeAndExcite(expanded)] if has_se else []),
    ]
    branch = nn.Sequential(*layers, make_conv_block(expanded, outputs))
    return Residual(branch) if (inputs, stride) == (outputs, 1) else branch


def make_stages(width, table, activation):
    """Each row has the expansion, the width, the repeats and the first stride."""
    for expansion, outputs, repeats, stride in table:
        for repeat in range(repeats):
            yield make_bottleneck(width, width * expansion, outputs, 3, 1 if repeat else stride, activation)
            width = outputs


def make_classifier(*layers):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), *layers


def make_mobilefacenet():
    stem = make_conv_block(3, 64, 3, 2, 1, nn.PReLU), make_conv_block(64, 64, 3, 1, 64, nn.PReLU)
    body = make_stages(64, [(2, 64, 5, 2), (4, 128, 1, 2), (2, 128, 6, 1), (4, 128, 1, 2), (2, 128, 2, 1)], nn.PReLU)
    head = (
        make_conv_block(128, 512, activation=nn.PReLU),
        make_conv_block(512, 512, 7, groups=512, padding=0),
        make_conv_block(512, 128),
        nn.Flatten(),
    )
    return nn.Sequential(*stem, *body, *head)


def make_mobilenet_v2():
    table = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    head = make_conv_block(320, 1280, activation=nn.ReLU6), *make_classifier(nn.Dropout(), nn.Linear(1280, 1000))
    return nn.Sequential(make_conv_block(3, 32, 3, 2, 1, nn.ReLU6), *make_stages(32, table, nn.ReLU6), *head)


# fmt: off
# The kernel size, the expanded and the output channels, squeeze-and-excite, and the stride.
V3_LARGE = [
    (3, 16, 16, 0, 1), (3, 64, 24, 0, 2), (3, 72, 24, 0, 1), (5, 72, 40, 1, 2), (5, 120, 40, 1, 1), (5, 120, 40, 1, 1),
    (3, 240, 80, 0, 2), (3, 200, 80, 0, 1), (3, 184, 80, 0, 1), (3, 184, 80, 0, 1), (3, 480, 112, 1, 1),
    (3, 672, 112, 1, 1), (5, 672, 160, 1, 2), (5, 960, 160, 1, 1), (5, 960, 160, 1, 1),
]
V3_SMALL = [
    (3, 16, 16, 1, 2), (3, 72, 24, 0, 2), (3, 88, 24, 0, 1), (5, 96, 40, 1, 2), (5, 240, 40, 1, 1), (5, 240, 40, 1, 1),
    (5, 120, 48, 1, 1), (5, 144, 48, 1, 1), (5, 288, 96, 1, 2), (5, 576, 96, 1, 1), (5, 576, 96, 1, 1),
]
# fmt: on


def make_mobilenet_v3(table, relu_block_count, hidden):
    layers, width = [make_conv_block(3, 16, 3, 2, 1, nn.Hardswish)], 16
    for row, (size, expanded, outputs, has_se, stride) in enumerate(table):
        layers.append(
            make_bottleneck(
                width, expanded, outputs, size, stride, nn.ReLU if row < relu_block_count else nn.Hardswish, has_se
            )
        )
        width = outputs
    head = make_classifier(nn.Linear(6 * width, hidden), nn.Hardswish(), nn.Dropout(), nn.Linear(hidden, 1000))
    return nn.Sequential(*layers, make_conv_block(width, 6 * width, activation=nn.Hardswish), *head)


def make_resnet18():
    layers, width = [make_conv_block(3, 64, 7, 2, 1, nn.ReLU), nn.MaxPool2d(3, 2, 1)], 64
    for outputs in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = outputs // width
        branch = nn.Sequential(
            make_conv_block(width, outputs, 3, stride, 1, nn.ReLU), make_conv_block(outputs, outputs, 3)
        )
        layers += [Residual(branch, make_conv_block(width, outputs, 1, 2) if stride > 1 else None), nn.ReLU()]
        width = outputs
    return nn.Sequential(*layers, *make_classifier(nn.Linear(512, 1000)))


ARCHITECTURES = {  # with their default input size
    "MobileFaceNet": (make_mobilefacenet, 112),
    "MobileNetV2": (make_mobilenet_v2, 224),
    "MobileNetV3-Small": (partial(make_mobilenet_v3, V3_SMALL, 3, 1024), 224),
    "MobileNetV3-Large": (partial(make_mobilenet_v3, V3_LARGE, 6, 1280), 224),
    "ResNet-18": (make_resnet18, 224),
}


@torch.no_grad()
def build_network(name, input_size):
    """Each batch norm gets the statistics of its input, so that values keep a trained network's range."""
    torch.manual_seed(0)
    network = ARCHITECTURES[name][0]()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
            layer.weight.uniform_(0.5, 1.2), layer.bias.normal_(0, 0.3)
        elif isinstance(layer, nn.PReLU):
            layer.weight.normal_(0.2, 0.3)
    network(torch.randn(4, 3, input_size, input_size))
    return network.eval()


def export_network(name, path, input_size=None):
    input_size = input_size or ARCHITECTURES[name][1]
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(1, 3, input_size, input_size),)
        torch.onnx.export(
            build_network(name, input_size), example, path, input_names=["input"], opset_version=17, dynamo=False
        )
    return path


if __name__ == "__main__":
    for name in ARCHITECTURES:
        export_network(name, Path(sys.argv[1]) / f"{name}.onnx")
