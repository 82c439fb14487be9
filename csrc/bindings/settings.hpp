// Converts Python's plans and settings to the structs of the same names.
#pragma once

#include "bindings/python.hpp"
#include "cascade/cascade.hpp"
#include "cascade/landmark_estimator.hpp"

namespace dffdm {

// Runs a backend other than the CPU's, through Python.
struct PythonNetwork : Network {
  explicit PythonNetwork(py::handle backend) : backend(backend) {}

  void run(const ImageView& input, const Standardization& standardization, const Reader& callback) const override {
    const py::gil_scoped_acquire gil;
    const auto arrays = backend.attr("run_pixels")(to_array(input), standardization.mean, standardization.gain)
                            .cast<std::vector<PackedFloats>>();
    std::vector<Tensor> outputs;
    for (const PackedFloats& array : arrays) {
      char* data = reinterpret_cast<char*>(const_cast<float*>(array.data()));
      outputs.push_back({data, int(array.shape(0)), int(array.shape(1)), int(array.strides(1)), array.strides(0)});
    }
    callback(outputs);
  }

  py::handle backend;
};

// Does not own the backend: the bindings keep it alive.
template <>
inline std::shared_ptr<const Network> convert(py::handle source) {
  if (!py::isinstance<Network>(source)) return std::make_shared<PythonNetwork>(source);
  return {source.cast<const Network*>(), [](const Network*) {}};
}

template <>
inline Point convert(py::handle source) {
  const auto [x, y] = source.cast<std::array<float, 2>>();
  return {x, y};
}

template <>
inline Region convert(py::handle source) {
  return {FIELD(left), FIELD(top), FIELD(right), FIELD(bottom)};
}

template <>
inline FeatureLevel convert(py::handle source) {
  return {FIELD(stride), FIELD(anchors), FIELD(offset_scale)};
}

template <>
inline DetectionNetwork convert(py::handle source) {
  return {FIELD(backend), FIELD(width), FIELD(height), FIELD(levels), FIELD(has_landmarks), FIELD(refine_landmarks)};
}

template <>
inline ProposalPass convert(py::handle source) {
  return {FIELD(network), FIELD(region), FIELD(valid_region), FIELD(min_size), FIELD(max_size)};
}

template <>
inline Calibration convert(py::handle source) {
  return {FIELD(network_weight), FIELD(previous_weight), FIELD(size_weight), FIELD(resolution_weight),
          FIELD(bias),           FIELD(max_score)};
}

inline std::optional<Calibration> get_calibration(py::handle owner) {
  const py::object source = owner.attr("calibration");
  return source.is_none() ? std::nullopt : std::optional(convert<Calibration>(source));
}

template <>
inline RefinementStage convert(py::handle source) {
  return {FIELD(context),
          FIELD(min_score),
          FIELD(accept_score),
          FIELD(large_face_ratio),
          FIELD(max_min_score_gain),
          FIELD(match_iou),
          FIELD(score_weight),
          FIELD(box_weight),
          FIELD(score_ramp),
          FIELD(box_ramp),
          .calibration = get_calibration(source)};
}

template <>
inline RefinementPass convert(py::handle source) {
  return {FIELD(network), FIELD(stage), FIELD(max_candidates)};
}

template <>
inline NmsSettings convert(py::handle source) {
  return {FIELD(iou_threshold), FIELD(vote_iou), FIELD(vote_power), FIELD(containment_threshold),
          FIELD(outer_accept_score)};
}

template <>
inline CascadePlan convert(py::handle source) {
  return {FIELD(width),
          FIELD(height),
          FIELD(proposal_passes),
          FIELD(refinement_passes),
          .calibration = get_calibration(source),
          FIELD(nms),
          FIELD(min_proposal_score),
          FIELD(threshold),
          FIELD(min_size),
          FIELD(max_faces)};
}

template <>
inline EyeSettings convert(py::handle source) {
  return {FIELD(input_size), FIELD(corner_scale), FIELD(face_scale), FIELD(open_weight)};
}

template <>
inline LandmarkSettings convert(py::handle source) {
  const py::object eyes = source.attr("eyes");
  return {FIELD(input_size),
          FIELD(offset_scale),
          FIELD(context),
          FIELD(box_context),
          FIELD(box_shift),
          FIELD(tolerance),
          FIELD(max_iterations),
          FIELD(min_presence),
          .eyes = eyes.is_none() ? std::nullopt : std::optional(convert<EyeSettings>(eyes))};
}

}  // namespace dffdm
