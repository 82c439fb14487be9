#include "cascade/detection_network.hpp"

namespace dffdm {
namespace {

constexpr float kMaxLogSize = 3;  // MAX_LOG_SIZE in settings.py

// The channels of one anchor. A network without landmarks omits the last member.
struct AnchorOutput {
  float logit;
  Point center, log_size;
  Landmarks landmarks;
};

Face decode_anchor(const AnchorOutput& output, const FeatureLevel& level, Point cell, Point anchor,
                   bool has_landmarks) {
  const auto decode_point = [&](Point offset) {
    return cell + multiply_elementwise(offset, anchor) * level.offset_scale;
  };
  const auto decode_size = [](float log_size) { return std::exp(std::clamp(log_size, -kMaxLogSize, kMaxLogSize)); };
  const Point center = decode_point(output.center);
  const Point relative_size(decode_size(output.log_size.real()), decode_size(output.log_size.imag()));
  const Point half_size = multiply_elementwise(relative_size, anchor) / 2.0f;
  Face face = {{center - half_size, center + half_size, sigmoid(output.logit)}};
  if (has_landmarks) std::ranges::transform(output.landmarks, face.landmarks.begin(), decode_point);
  return face;
}

// The nearest cells predict a landmark best, so their predictions on the finest level are interpolated bilinearly.
Point refine_landmark(Point landmark, int index, const FeatureLevel& level, const Tensor& map) {
  const float x = std::clamp(landmark.real() / level.stride - 0.5f, 0.0f, map.width - 1.0f);
  const float y = std::clamp(landmark.imag() / level.stride - 0.5f, 0.0f, map.height - 1.0f);
  Point offset = 0;
  for (int row = y; row < std::min(int(y) + 2, map.height); ++row)
    for (int column = x; column < std::min(int(x) + 2, map.width); ++column) {
      const float weight = (1 - std::abs(x - column)) * (1 - std::abs(y - row));
      offset += weight * reinterpret_cast<const AnchorOutput*>(map.at(row, column))->landmarks[index];
    }
  return Point(x + 0.5f, y + 0.5f) * level.stride + multiply_elementwise(offset, level.anchors[0]) * level.offset_scale;
}

}  // namespace

Faces DetectionNetwork::detect(const ImageView& input, const Region& region, float min_score) const {
  const float min_logit = std::log(min_score / (1 - min_score));
  const size_t anchor_bytes = has_landmarks ? sizeof(AnchorOutput) : offsetof(AnchorOutput, landmarks);
  const Point origin(region.left, region.top);
  const Point scale(float(region.right - region.left) / width, float(region.bottom - region.top) / height);
  Faces faces;
  const auto add_face = [&](Face face, const Tensor& finest_map) {
    Point sum = 0;  // finite only if every coordinate is
    const auto map_to_image = [&](Point& point) {
      point = origin + multiply_elementwise(point, scale);
      sum += point;
    };
    map_to_image(face.min);
    map_to_image(face.max);
    for (int i = 0; has_landmarks && i < kLandmarkCount; ++i) {
      Point& point = face.landmarks[i];
      const bool inside = point.real() >= 0 && point.real() <= width && point.imag() >= 0 && point.imag() <= height;
      if (refine_landmarks && inside) point = refine_landmark(point, i, levels[0], finest_map);
      map_to_image(point);
    }
    if (std::isfinite(sum.real() + sum.imag())) faces.push_back(face);
  };
  backend->run(input, compute_standardization(input), [&](const std::vector<Tensor>& maps) {
    for (size_t n = 0; n < maps.size(); ++n)
      for (size_t a = 0; a < levels[n].anchors.size(); ++a)
        for (int y = 0; y < maps[n].height; ++y)
          for (int x = 0; x < maps[n].width; ++x) {
            const auto& output = *reinterpret_cast<const AnchorOutput*>(maps[n].at(y, x) + a * anchor_bytes);
            if (!(output.logit >= min_logit)) continue;
            const Point cell = Point(x + 0.5f, y + 0.5f) * levels[n].stride;
            add_face(decode_anchor(output, levels[n], cell, levels[n].anchors[a], has_landmarks), maps[0]);
          }
  });
  return faces;
}

}  // namespace dffdm
