// Estimates the details of a face. dffdm/_detection/landmarks/reference.py is the specification.
#pragma once

#include <memory>
#include <optional>

#include "cascade/face.hpp"
#include "engine/network.hpp"
#include "image/warp.hpp"

namespace dffdm {

using DenseLandmarks = std::array<Point, 68>;

struct Details {
  DenseLandmarks points;
  std::array<float, 3> pose;
  std::array<float, 2> eyes_open;
  float mouth_open, presence, sharpness;
  std::array<float, 52> blendshapes;
  std::array<Point, 2> irises;
  std::array<float, 2> eye_gaze;
};

struct EyeSettings {
  int input_size;
  float corner_scale, face_scale, open_weight;
};

struct LandmarkSettings {
  int input_size;
  float offset_scale, context, box_context, box_shift, tolerance;
  int max_iterations;
  float min_presence;
  std::optional<EyeSettings> eyes;
};

// Immutable, and so thread-safe.
struct LandmarkEstimator {
  std::shared_ptr<const Network> backend, eye_backend;  // the latter is null without `settings.eyes`
  LandmarkSettings settings;
  bool has_blendshapes;
  int isa;

  Details estimate(const ImageView& image, const Face& face) const;
  // Starts from the previous frame's points, and moves the box and landmarks of `face` with them.
  Details track(const ImageView& image, Face& face, const DenseLandmarks& previous) const;
};

}  // namespace dffdm
