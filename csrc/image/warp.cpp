#include "image/warp.hpp"

namespace dffdm {

// A start and a step, in 65536ths of a pixel from the center of the first.
struct Line {
  int x, y, step_x, step_y;
};

}  // namespace dffdm

#define DFFDM_FLOAT_ONLY
#define DFFDM_BODY "simd/warp.hpp"
#include "simd/each_isa.hpp"

namespace dffdm {
namespace {

constexpr float kFixedOne = 1 << 16;
constexpr int kWidestVector = 8;         // pixels
constexpr double kMaxDirectScale = 1.5;  // up to here, resizing first would add more blur than it takes aliasing away

// A grid about `center`, whose pixels are `step` apart along a row. It must keep a pixel clear of the source's edge.
Canvas sample_grid(int isa, const Canvas& source, std::complex<float> center, std::complex<float> step, int width,
                   int height) {
  Canvas canvas(width, height);
  std::vector<int32_t> offsets(width + kWidestVector);
  const float step_x = step.real(), step_y = step.imag();
  const float left = (1 - width) / 2.0f, top = (1 - height) / 2.0f, to_index = 0.5f / 256 - 0.5f;
  Line line = {0, 0, int(std::lround(step_x * kFixedOne)), int(std::lround(step_y * kFixedOne))};
  for (int row = 0; row < height; ++row) {
    line.x = (center.real() + to_index + left * step_x - (top + row) * step_y) * kFixedOne;
    line.y = (center.imag() + to_index + left * step_y + (top + row) * step_x) * kFixedOne;
    DFFDM_FOR_FLOAT_ISA(isa, sample_line)(source.data, source.row, line, width, offsets.data(), canvas.at(row, 0));
  }
  return canvas;
}

}  // namespace

Canvas crop_square(int isa, const ImageView& image, const Square& square, int size) {
  const float length = std::abs(square.top), cos = square.top.real() / length, sin = square.top.imag() / length;
  // Even, so that an upright square falls on integer positions.
  const int source_size = size + 2 * int(std::ceil(size * (std::abs(cos) + std::abs(sin) - 1) / 2)) + 2;
  const double x = square.center.real(), y = square.center.imag(), radius = 0.5 * length * source_size / size;
  const Region bounds = {x - radius, y - radius, x + radius, y + radius};
  const Canvas source = Resampler(isa, image.width, image.height, bounds, source_size, source_size, true).resize(image);
  return sample_grid(isa, source, {source_size / 2.0f, source_size / 2.0f}, {cos, sin}, size, size);
}

Canvas warp(int isa, const ImageView& image, std::complex<double> center, std::complex<double> step, int width,
            int height) {
  // Without downsampling, the surroundings lie on integer positions and are copied as they are.
  const double scale = std::abs(step) > kMaxDirectScale ? std::abs(step) : 1;
  center /= scale, step /= scale;
  const double step_x = std::abs(step.real()), step_y = std::abs(step.imag());
  const int radius_x = int((width * step_x + height * step_y) / 2) + 3;
  const int radius_y = int((width * step_y + height * step_x) / 2) + 3;
  const double left = std::floor(center.real()) - radius_x, top = std::floor(center.imag()) - radius_y;
  const Region bounds = {left * scale, top * scale, (left + 2 * radius_x) * scale, (top + 2 * radius_y) * scale};
  const Resampler resampler(isa, image.width, image.height, bounds, 2 * radius_x, 2 * radius_y, false);
  const Canvas source = resampler.resize(image);
  resampler.fill_outside_with(source, {});
  center -= std::complex(left, top);
  return sample_grid(isa, source, std::complex<float>(center), std::complex<float>(step), width, height);
}

}  // namespace dffdm
