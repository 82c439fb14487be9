"""ONNX's own cases for each supported operator, as networks with one NCHW input."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from dffdm._engine.onnx.support import SUPPORTED
from dffdm.errors import ModelError
from dffdm.network import Network

# The limits that docs/export.md gives, as patterns of their error messages.
LIMITS = {
    "AveragePool": "dilation|two dimensions",
    "BatchNormalization": "training mode",
    "Conv": "dilation|two dimensions",
    "Dropout": "training mode|second output",
    "Gemm": "axes don't match",  # it transposes only matrices
    "MaxPool": "dilation|two dimensions|second output",
    "Pad": "mode|only with zeros|only the height and the width|can only end a network",
    "Resize": "(linear|cubic) mode|integer factor|stretch|is not supported",
    "Upsample": "integer factor",
}
NO_FLOAT_CASES = {"Cast", "Constant", "ConstantOfShape"}  # their cases take no floats, or give none
ALL_CASES_UNSUPPORTED = {"Pad", "Resize", "Upsample"}  # their cases pad with 1.2, or scale height and width unequally


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases(None) if case.model and len(case.model.graph.node) == 1]


def list_shapes(x):
    """4-D shapes for this array. From the first, a Reshape can lead to the engine's own layers."""
    if x.ndim > 4:
        return [(1, 1, 1, x.size)]
    return dict.fromkeys([x.shape + (1,) * (4 - x.ndim), (1,) * (4 - x.ndim) + x.shape])


def load_case(case, shape, path):
    """Every input but the first becomes a constant."""
    model, (x, *others) = onnx.ModelProto(), case.data_sets[0][0]
    model.CopyFrom(case.model)
    names = [entry.name for entry in model.graph.input]
    constants = {**dict(zip(names[1:], others, strict=True)), "input_shape": np.int64(x.shape)}
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items())
    inputs = ["image"] if x.ndim == 4 else ["image", "input_shape"]
    model.graph.node.insert(0, helper.make_node("Identity" if x.ndim == 4 else "Reshape", inputs, names[:1]))
    del model.graph.input[:]
    model.graph.input.append(helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, shape))
    onnx.save(model, path)
    return Network.from_onnx(path)


@pytest.mark.parametrize("operator", sorted(SUPPORTED - NO_FLOAT_CASES))
def test_operator_matches_standard_or_reports_known_limit(operator, cases, tmp_path):
    passed = 0
    for case in (case for case in cases if case.model.graph.node[0].op_type == operator):
        (x, *_), expected_outputs = case.data_sets[0]
        if not (isinstance(x, np.ndarray) and x.dtype == np.float32 and x.size):
            continue
        for shape in list_shapes(x):
            try:
                outputs = load_case(case, shape, tmp_path / "m.onnx")(x.reshape(shape))
            except ModelError as error:
                assert re.search(LIMITS.get(operator, "^$"), str(error)), case.name
                continue
            for actual, expected in zip(outputs, expected_outputs, strict=True):
                np.testing.assert_allclose(actual, expected, case.rtol, 1e-6, err_msg=case.name, strict=True)
            passed += 1
    assert passed or operator in ALL_CASES_UNSUPPORTED
