// A non-owning view of pixels, and its per-image standardization.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>

#include "image/yuv.hpp"

namespace dffdm {

struct ImageView {
  const uint8_t* data;
  int height, width;
  ptrdiff_t row, pixel, channel;  // strides in bytes, of any sign
  bool padded = false;            // packed with a fourth byte, and followed by 64 spare bytes
  std::optional<Yuv> yuv = {};    // in place of `data`, for a Resampler alone
};

// As red, green and blue, with `step` bytes from pixel to pixel.
inline void copy_row(const ImageView& image, int y, uint8_t* to, int step) {
  const uint8_t* from = image.data + y * image.row;
  const ptrdiff_t pixel = image.pixel, channel = image.channel;
  int left = image.width;
  if (step == 4 && pixel == 3 && channel == 1)  // one store for three, but for the last pixel, which may end the memory
    for (; left > 1; --left, from += 3, to += 4) std::memcpy(to, from, 4);
  for (; left > 0; --left, from += pixel, to += step) to[0] = from[0], to[1] = from[channel], to[2] = from[2 * channel];
}

// A padded image that owns its pixels.
struct Canvas : ImageView {
  Canvas(int width, int height)
      : ImageView{nullptr, height, width, 4 * ptrdiff_t(width), 4, 1, true}, bytes(new uint8_t[height * row + 64]) {
    data = bytes.get();
  }
  explicit Canvas(const ImageView& image) : Canvas(image.width, image.height) {
    for (int y = 0; y < height; ++y) copy_row(image, y, at(y, 0), 4);
  }
  uint8_t* at(int y, int x) const { return &bytes[(size_t(y) * width + x) * 4]; }
  std::unique_ptr<uint8_t[]> bytes;
};

// What a network subtracts and multiplies by, to normalize exposure and contrast.
struct Standardization {
  std::array<float, 3> mean;
  float gain;
};

constexpr int kStandardizationStep = 4;  // it is measured on every fourth row and column
constexpr double kNoiseFloor = 3;        // keeps a flat frame's noise from being amplified
constexpr double kRangeRatio = 8;        // keeps a small object on a uniform background within the range of a byte

Standardization compute_standardization(const ImageView& image);

}  // namespace dffdm
