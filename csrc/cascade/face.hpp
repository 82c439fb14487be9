// The boxes and faces that pass between the stages of the cascade.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <vector>

namespace dffdm {

using Point = std::complex<float>;  // x and y

inline Point multiply_elementwise(Point a, Point b) { return {a.real() * b.real(), a.imag() * b.imag()}; }
inline Point min_elementwise(Point a, Point b) { return {std::min(a.real(), b.real()), std::min(a.imag(), b.imag())}; }
inline Point max_elementwise(Point a, Point b) { return {std::max(a.real(), b.real()), std::max(a.imag(), b.imag())}; }
inline float sigmoid(float logit) { return 1 / (1 + std::exp(-logit)); }

// Has the memory layout of Box in suppression.pyx.
struct ScoredBox {
  Point min, max;
  float score;

  Point center() const { return (min + max) / 2.0f; }
  Point size() const { return max - min; }
  float area() const { return std::max(size().real(), 0.0f) * std::max(size().imag(), 0.0f); }
  float longer_side() const { return std::max(size().real(), size().imag()); }
};

inline float compute_iou(const ScoredBox& a, const ScoredBox& b) {
  const float intersection = ScoredBox{max_elementwise(a.min, b.min), min_elementwise(a.max, b.max)}.area();
  return intersection / (a.area() + b.area() - intersection);
}

constexpr int kLandmarkCount = 5;
using Landmarks = std::array<Point, kLandmarkCount>;

struct Face : ScoredBox {
  Landmarks landmarks;  // all 0 if the network has none
  float rotation;       // degrees clockwise; gives the orientation of a face without landmarks
};

using Faces = std::vector<Face>;

}  // namespace dffdm
