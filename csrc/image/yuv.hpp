// The YUV planes of a camera or a decoder. `YuvImage` in dffdm/_image/yuv.py describes the fields.
#pragma once

#include <cstddef>
#include <cstdint>

namespace dffdm {

enum class Packing {
  kPlanar,      // three planes, as I420
  kSemiPlanar,  // U and V interleaved, as NV12
  kPacked,      // luma and chroma interleaved, as YUYV
};

struct Plane {
  const uint8_t* data;
  ptrdiff_t row;
};

constexpr int kMatrixBits = 14;
struct ColorMatrix {
  int black, gain, v_to_red, u_to_green, v_to_green, u_to_blue;
};

struct Yuv {
  Plane luma, u, v;
  Packing packing;
  int width, height;                   // as stored
  int chroma_shift_x, chroma_shift_y;  // 1 where two pixels share a chroma sample, and otherwise 0
  ColorMatrix matrix;
  bool transposed, flipped, mirrored;  // applied in this order for display
};

}  // namespace dffdm
