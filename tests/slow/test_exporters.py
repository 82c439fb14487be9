"""Networks as PyTorch's two exporters write them."""

import warnings
from itertools import product

import numpy as np
import pytest

import dffdm

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


class MixedNetwork(nn.Module):
    """Patterns from MobileNets, InsightFace's models and detectors, at a small size."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.PReLU(8))
        self.block = nn.Sequential(nn.BatchNorm2d(8), nn.Conv2d(8, 8, 3, 1, 1), nn.Hardswish(), nn.Conv2d(8, 8, 1))
        self.gate = nn.Sequential(nn.Linear(8, 4), nn.SiLU(), nn.Linear(4, 8, bias=False), nn.Hardsigmoid())
        self.pool = nn.Sequential(nn.ReLU6(), nn.AvgPool2d(3, 2, 1), nn.Conv2d(16, 6, 1), nn.LeakyReLU(0.1))
        self.embed = nn.Sequential(nn.Dropout(), nn.Linear(6 * 4 * 3, 5), nn.BatchNorm1d(5))
        self.classify = nn.Linear(6, 7)
        for norm in (self.stem[1], self.block[0], self.embed[2]):
            norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        x = self.stem((x - 0.5) / 0.25)
        batch, channels, _, _ = x.size()
        y = self.block(x)
        y = y * self.gate(F.adaptive_avg_pool2d(y, 1).view(batch, channels)).view(batch, channels, 1, 1) + x
        y = y * y.mean((2, 3), keepdim=True).sigmoid().expand_as(y)
        y = self.pool(torch.cat([x * F.relu6(x + 3) / 6, y], 1))
        return (
            F.normalize(self.embed(y.view(y.size(0), -1))),
            self.classify(y.mean((2, 3))).softmax(1),
            self.classify(y.mean(3).mean(2)).log_softmax(-1),
            y.permute(0, 2, 3, 1).reshape(batch, -1, 2).softmax(2),
            y.softmax(1),
        )


@pytest.mark.parametrize(("opset", "any_batch"), [*product([9, 11, 13, 17, 20], [False, True]), ("dynamo", True)])
def test_import_matches_pytorch(opset, any_batch, tmp_path):
    torch.manual_seed(0)
    module, x = MixedNetwork().eval(), torch.randn(3, 3, 16, 12)
    if opset == "dynamo":
        pytest.importorskip("onnxscript")
        options = {"dynamic_shapes": [{0: "batch"}], "verbose": False}
    else:
        options = {"dynamo": False, "opset_version": opset, "dynamic_axes": {"x": {0: "batch"}} if any_batch else None}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (x[: 1 + any_batch],), tmp_path / "m.onnx", input_names=["x"], **options)
    network = dffdm.Network.from_onnx(tmp_path / "m.onnx")
    assert network.graph.input_size == (16, 12)
    for actual, expected in zip(network(x.numpy()), module(x), strict=True):
        np.testing.assert_allclose(actual, expected.detach().numpy(), atol=1e-5, strict=True)
