"""The kinds of detector."""

from pkgutil import resolve_name

from dffdm._detection.base import CompiledModel
from dffdm.errors import require
from dffdm.modelfile import Model

# By name, so that running one kind does not import the others.
KINDS = {
    "cascade": "cascade.pipeline:CompiledCascade",
    "svm_templates": "sliding_window.templates:CompiledTemplates",
    "pyramid": "sliding_window.pyramid:CompiledPyramid",
}


def compile_model(model: Model, device: str, threads: int) -> CompiledModel:
    require(model.kind != "landmarks", "this is a landmark model, not a detector; give it as `details`")
    require(model.kind in KINDS, f"unknown kind of model {model.kind!r}; this dffdm runs {', '.join(KINDS)}")
    return resolve_name(f"{__name__}.{KINDS[model.kind]}")(model, device, threads)
