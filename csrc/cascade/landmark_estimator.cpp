#include "cascade/landmark_estimator.hpp"

#include <cstring>
#include <numbers>
#include <numeric>

namespace dffdm {
namespace {

constexpr float kDegree = std::numbers::pi_v<float> / 180;
constexpr int kNewtonSchulzSteps = 6;
constexpr int kFirstEyeBlendshape = 8;  // eyeBlinkLeft; the left and right eyes' shapes alternate

using Matrix = std::array<std::array<float, 3>, 3>;

struct NetworkOutput {
  DenseLandmarks points;
  Matrix rotation;
  float eyes[2], mouth, presence;
};

struct EyeOutput {
  Point iris, gaze;
  float open, blendshapes[5];
};

Matrix multiply(const Matrix& a, const Matrix& b) {
  Matrix product = {};
  for (int i = 0; i < 3; ++i)
    for (int j = 0; j < 3; ++j)
      for (int k = 0; k < 3; ++k) product[i][j] += a[i][k] * b[k][j];
  return product;
}

// Newton-Schulz iteration, which converges once the singular values are scaled below the square root of 3.
Matrix project_to_rotation(Matrix m) {
  float squared_norm = 1e-12f;
  for (int i = 0; i < 9; ++i) squared_norm += m[i / 3][i % 3] * m[i / 3][i % 3];
  for (int i = 0; i < 9; ++i) m[i / 3][i % 3] *= 1.5f / std::sqrt(squared_norm);
  for (int step = 0; step < kNewtonSchulzSteps; ++step) {
    Matrix transposed;
    for (int i = 0; i < 9; ++i) transposed[i / 3][i % 3] = m[i % 3][i / 3];
    const Matrix cubed = multiply(multiply(m, transposed), m);
    for (int i = 0; i < 9; ++i) m[i / 3][i % 3] = 1.5f * m[i / 3][i % 3] - 0.5f * cubed[i / 3][i % 3];
  }
  return m;
}

Landmarks extract_landmarks(const DenseLandmarks& points) {
  const auto eye = [&](int first) { return std::accumulate(&points[first], &points[first + 6], Point()) / 6.0f; };
  return {eye(36), eye(42), points[30], points[48], points[54]};
}

Point compute_x_axis(const Landmarks& landmarks, Point default_axis) {
  const Point y_axis = landmarks[3] + landmarks[4] - landmarks[0] - landmarks[1];
  return y_axis == Point() ? default_axis : Point(y_axis.imag(), -y_axis.real()) / std::abs(y_axis);
}

Square compute_roi(const DenseLandmarks& points, const LandmarkSettings& settings) {
  const Point x_axis = compute_x_axis(extract_landmarks(points), 1);
  ScoredBox box = {{INFINITY, INFINITY}, {-INFINITY, -INFINITY}};
  for (const Point point : points) {
    const Point upright = point * std::conj(x_axis);
    box.min = min_elementwise(box.min, upright);
    box.max = max_elementwise(box.max, upright);
  }
  return {box.center() * x_axis, x_axis * box.longer_side() * settings.context};
}

float compute_sharpness(const Canvas& crop) {
  const int margin = crop.width / 5, step = std::max(crop.width / 32, 1), size = crop.width - 2 * margin;
  const ptrdiff_t x_step = step * 4, y_step = step * crop.row;
  int64_t sum = 0, sum_of_squares = 0, x_derivative = 0, y_derivative = 0;
  for (int y = margin; y < margin + size; ++y) {
    const uint8_t* green = crop.at(y, margin) + 1;
    for (int x = 0; x < size; ++x, green += 4) {
      sum += *green;
      sum_of_squares += *green * *green;
      x_derivative += std::abs(green[-x_step] + green[x_step] - 2 * *green);
      y_derivative += std::abs(green[-y_step] + green[y_step] - 2 * *green);
    }
  }
  const double count = size * size, mean = sum / count;
  const double deviation = std::sqrt(std::max(sum_of_squares / count - mean * mean, 0.0));
  return std::min(x_derivative, y_derivative) / count / (deviation + kNoiseFloor);
}

// Corrupt weights or boxes can produce any value.
Square sanitize_roi(Square roi) {
  return std::abs(roi.center) < 1e9f && std::abs(roi.top) > 1e-3f && std::abs(roi.top) < 1e9f ? roi : Square{0, 1};
}

// Leaves `eyes_open` and `blendshapes` as logits.
Details run_network(const LandmarkEstimator& estimator, const ImageView& image, Square roi) {
  roi = sanitize_roi(roi);
  const Canvas crop = crop_square(estimator.isa, image, roi, estimator.settings.input_size);
  NetworkOutput output;
  decltype(Details::blendshapes) blendshapes = {};
  estimator.backend->run(crop, compute_standardization(crop), [&](const std::vector<Tensor>& maps) {
    std::memcpy((void*)&output, maps[0].data, sizeof output);
    if (estimator.has_blendshapes) std::memcpy(&blendshapes, maps[1].data, sizeof blendshapes);
  });
  for (Point& point : output.points) point = roi.center + point * roi.top * estimator.settings.offset_scale;
  const Point x_axis = roi.top / std::abs(roi.top);
  const Matrix roll = {{{x_axis.real(), -x_axis.imag(), 0}, {x_axis.imag(), x_axis.real(), 0}, {0, 0, 1}}};
  const Matrix m = multiply(roll, project_to_rotation(output.rotation));
  return {.points = output.points,
          .pose = {-std::asin(std::clamp(m[0][2], -1.0f, 1.0f)) / kDegree, std::atan2(-m[1][2], m[2][2]) / kDegree,
                   std::atan2(-m[0][1], m[0][0]) / kDegree},
          .eyes_open = {output.eyes[0], output.eyes[1]},
          .mouth_open = sigmoid(output.mouth),
          .presence = sigmoid(output.presence),
          .sharpness = compute_sharpness(crop),
          .blendshapes = blendshapes,
          .irises = {},
          .eye_gaze = {}};
}

EyeOutput run_eye_network(const LandmarkEstimator& estimator, const ImageView& image, Square roi, bool is_mirrored) {
  const int size = estimator.settings.eyes->input_size;
  const Canvas crop = crop_square(estimator.isa, image, roi, size);
  if (is_mirrored)
    for (int y = 0; y < size; ++y)
      for (int x = 0; x < size / 2; ++x) std::swap_ranges(crop.at(y, x), crop.at(y, x) + 4, crop.at(y, size - 1 - x));
  EyeOutput output;
  estimator.eye_backend->run(crop, compute_standardization(crop), [&](const std::vector<Tensor>& maps) {
    std::memcpy((void*)&output, maps[0].data, sizeof output);
  });
  if (is_mirrored) output.iris = -std::conj(output.iris), output.gaze = -std::conj(output.gaze);
  return output;
}

void estimate_eyes(const LandmarkEstimator& estimator, const ImageView& image, Square face_roi, Details& details) {
  const EyeSettings& settings = *estimator.settings.eyes;
  const DenseLandmarks& points = details.points;
  const Point top = (points[45] - points[36]) * settings.corner_scale + face_roi.top * settings.face_scale;
  Point gaze;
  for (int eye = 0; eye < 2; ++eye) {
    const Square roi = sanitize_roi({(points[36 + 6 * eye] + points[39 + 6 * eye]) / 2.0f, top});
    const EyeOutput output = run_eye_network(estimator, image, roi, eye == 1);
    details.irises[eye] = roi.center + output.iris * roi.top * estimator.settings.offset_scale;
    gaze += output.gaze * roi.top / (2 * std::abs(roi.top));
    details.eyes_open[eye] += settings.open_weight * (output.open - details.eyes_open[eye]);
    for (int i = 0; i < 5; ++i) details.blendshapes[kFirstEyeBlendshape + 2 * i + 1 - eye] = output.blendshapes[i];
  }
  const float z = std::sqrt(std::max(1 - std::norm(gaze), 0.0f));
  details.eye_gaze = {std::atan2(-gaze.real(), std::hypot(gaze.imag(), z)) / kDegree,
                      std::atan2(-gaze.imag(), z) / kDegree};
}

// Updates `roi` to that of the returned points.
Details iterate(const LandmarkEstimator& estimator, const ImageView& image, Square& roi, int max_iterations) {
  Details details;
  for (int iteration = 0; iteration < max_iterations; ++iteration) {
    const Square previous = roi;
    details = run_network(estimator, image, roi);
    roi = compute_roi(details.points, estimator.settings);
    const float change = std::max(std::abs(roi.center - previous.center), std::abs(roi.top - previous.top));
    const bool converged = change < estimator.settings.tolerance * std::abs(previous.top);
    if (converged || details.presence < estimator.settings.min_presence) break;
  }
  if (estimator.settings.eyes) estimate_eyes(estimator, image, roi, details);
  for (float& value : details.eyes_open) value = sigmoid(value);
  for (float& value : details.blendshapes) value = sigmoid(value);
  return details;
}

}  // namespace

Details LandmarkEstimator::estimate(const ImageView& image, const Face& face) const {
  const Point top = compute_x_axis(face.landmarks, std::polar(1.0f, face.rotation * kDegree)) * face.longer_side();
  const Square box_roi = {face.center() + Point(0, settings.box_shift) * top, top * settings.box_context};
  Square roi = compute_roi(run_network(*this, image, box_roi).points, settings);
  return iterate(*this, image, roi, settings.max_iterations - 1);
}

Details LandmarkEstimator::track(const ImageView& image, Face& face, const DenseLandmarks& previous) const {
  const Square previous_roi = compute_roi(previous, settings);
  Square roi = previous_roi;
  const Details details = iterate(*this, image, roi, settings.max_iterations);
  const Point similarity = roi.top / previous_roi.top;
  const Point half_size = face.size() / 2.0f * std::abs(similarity);
  const Point center = roi.center + (face.center() - previous_roi.center) * similarity;
  face.min = center - half_size;
  face.max = center + half_size;
  face.landmarks = extract_landmarks(details.points);
  return details;
}

}  // namespace dffdm
