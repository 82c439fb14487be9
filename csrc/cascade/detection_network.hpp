// A proposal or refinement network and the decoding of its outputs.
#pragma once

#include <memory>

#include "cascade/face.hpp"
#include "engine/network.hpp"
#include "image/resample.hpp"

namespace dffdm {

struct FeatureLevel {
  float stride;
  std::vector<Point> anchors;
  float offset_scale;
};

struct DetectionNetwork {
  std::shared_ptr<const Network> backend;
  int width, height;  // of the input
  std::vector<FeatureLevel> levels;
  bool has_landmarks, refine_landmarks;

  // `input` is `region` of an image, resized. The faces are in the image's pixels.
  Faces detect(const ImageView& input, const Region& region, float min_score) const;
};

}  // namespace dffdm
