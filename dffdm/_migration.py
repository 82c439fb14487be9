"""Upgrades a model file of format 1 or 2 to format 3. Format 1 is a subset of format 2, so one set of tables serves."""

from typing import Any

from dffdm._utils.arrays import Array

# Each table maps an old name to its new one, or to None if it is removed.
KINDS = {"single_shot": "cascade", "details": "landmarks", "bank": "svm_templates"}
GRAPH_NAMES = {  # by new kind
    "cascade": {"scan": "proposal", "glance": "coarse_refinement", "look": "fine_refinement"},
    "landmarks": {"read": "landmarks"},
}
TENSOR_NAMES = {"tensors/supports": "tensors/support_vectors"}
OPERATION_NAMES = {"IntegerConv": "QuantizedConv"}
GRAPH_KEYS = {  # at any depth of a graph, and in the names of its tensors
    "input_step": "input_scale",
    "ceil": "ceil_mode",
    "count_pads": "count_include_pad",
    "tail": "postprocess",
    "results": "outputs",
    "batch": "batch_size",
}
SETTING_KEYS: dict[str, dict[str, str | None]] = {  # by new kind, at any depth
    "cascade": {
        "priors": "anchors",
        "offset_unit": "offset_scale",
        "refine": "refine_landmarks",
        "side": "input_size",
        "floor": "min_score",
        "sure": "accept_score",
        "growing_from": "large_face_ratio",
        "floor_growth": "max_min_score_gain",
        "same_face": "match_iou",
        "place_weight": "box_weight",
        "score_fade": "score_ramp",
        "place_fade": "box_ramp",
        "merging": "nms",
        "overlap": "iou_threshold",
        "blend": "vote_iou",
        "blend_power": "vote_power",
        "blend_floor": "min_vote_score",
        "nested": "containment_threshold",
        "trusted": "outer_accept_score",
        "scaling": "pyramid",
        "area": "input_area",
        "short_side": "max_short_side",
        "smallest_face": "min_face_size",
        "largest_face": "max_face_size",
        "most_zoom": "max_upscale",
        "worth_a_scale": "size_tolerance",
        "stretch": "max_base_growth",
        "shared": "scale_overlap",
        "look_detail": "decode_oversampling",
        "most": "max_candidates",
        **dict.fromkeys(["floor_beside", "found"]),  # they spared weak candidates a refinement
        # These have the same value in every trained model.
        **dict.fromkeys(["most_log_size", "least_score", "least_pixels", "size_tolerance", "margin"]),
        **dict.fromkeys(["coarser_from", "coarsest"]),
    },
    "landmarks": {
        "side": "input_size",
        "unit": "offset_scale",
        "box_drop": "box_shift",
        "settled": "tolerance",
        "most_passes": "max_iterations",
        "least_presence": None,
    },
    "svm_templates": {"windows": "templates"},
    "pyramid": {
        "cell": "cell_size",
        "radial": "rbf",
        "supports": "support_vector_count",
        "aspect": "aspect_ratio",
        "even": "score_offset",
    },
}


def migrate(header: dict[str, Any], tensors: dict[str, Array]) -> tuple[dict[str, Any], dict[str, Array]]:
    kind = KINDS.get(header["kind"], header["kind"])
    graph_names = GRAPH_NAMES.get(kind, {})
    settings = _rename_keys(header["settings"], SETTING_KEYS.get(kind, {}))
    if kind == "cascade":
        _nest_cascade_settings(settings)
    graphs = {graph_names.get(name, name): _rename_keys(graph, GRAPH_KEYS) for name, graph in header["graphs"].items()}
    for graph in graphs.values():
        for operation in graph["operations"]:
            operation["op"] = OPERATION_NAMES.get(operation["op"], operation["op"])
    tensors = {_rename_tensor(name, graph_names): tensor for name, tensor in tensors.items()}
    return header | {"kind": kind, "settings": settings, "graphs": graphs}, tensors


def _rename_keys(value: Any, names: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [_rename_keys(item, names) for item in value]
    if not isinstance(value, dict):
        return value
    return {new: _rename_keys(item, names) for old, item in value.items() if (new := names.get(old, old)) is not None}


def _rename_tensor(name: str, graph_names: dict[str, str]) -> str:
    if not name.startswith("graphs/"):
        return TENSOR_NAMES.get(name, name)
    graph, *keys = name.removeprefix("graphs/").rsplit("/", 2)
    return "/".join(["graphs", graph_names.get(graph, graph), *(GRAPH_KEYS.get(key, key) for key in keys)])


def _nest_cascade_settings(settings: dict[str, Any]) -> None:
    for key in "input_area", "max_short_side", "min_face_size", "max_face_size":
        settings.setdefault("pyramid", {})[key] = settings.pop(key)
    stages = {GRAPH_NAMES["cascade"][name]: settings.pop(name, None) for name in ("glance", "look")}
    settings["refinement_stages"] = [
        {"graph": graph, "max_candidates": 2, **stage} for graph, stage in stages.items() if stage
    ]
