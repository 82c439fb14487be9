// The contract between resizing and its vector kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "image/yuv.hpp"

namespace dffdm {

// The rows that make an output row. Their weights sum to 256.
struct RowTap {
  const uint8_t* row;
  int weight;
};

// The columns that make each output pixel, as quads of neighbours whose weights sum to kColumnWhole. Both arrays
// are ordered by block of four outputs, then quad, then output.
constexpr int kRowWhole = 256, kColumnWhole = 127;
struct ColumnTaps {
  const int* firsts;      // the column of each quad's first pixel
  const int8_t* weights;  // a quad's four weights, once for each byte of the output pixel
  int quads, outputs;
};

// 16 bytes from `start + first * pixel` hold a quad; `order` picks out its four reds, then greens, then blues.
struct QuadLayout {
  const uint8_t* start;
  ptrdiff_t pixel;
  uint8_t order[16];
};

// The rows that the next output row will read. Main memory is slower than both passes together, so each prefetches
// half of them, at a constant rate. The CPU's own prefetching would start late, and run on into skipped rows.
struct NextRows {
  const uint8_t* rows[4];
  ptrdiff_t length, fetched;

  __attribute__((always_inline)) void fetch_up_to(ptrdiff_t end) {
    for (; fetched < end; fetched += 64)
      for (const uint8_t* row : rows) __builtin_prefetch(row + fetched);
  }
  // Called one more row ahead, to hide the latency of a TLB miss.
  __attribute__((always_inline)) void look_up_pages() const {
    for (const uint8_t* row : rows) __builtin_prefetch(row, 0, 2), __builtin_prefetch(row + length - 1, 0, 2);
  }
};

// One row of a YUV image, in as many of the three parts as its packing has. Each is followed by 64 spare bytes.
struct YuvRow {
  const uint8_t *first, *second, *third;
  int pixels;
  Packing packing;
  int chroma_shift_x;
  bool chroma_first;  // when packed, as in UYVY
};

struct ImageKernels {
  void (*blend_rows)(const RowTap* taps, int count, uint8_t* out, const NextRows& next);
  void (*blend_columns)(const QuadLayout& row, const ColumnTaps& taps, uint8_t* rgbx,
                        const NextRows& next);  // whole blocks
  // Four bytes a pixel: its luma, and its two colors in the order of the row. Both work in whole vectors.
  void (*join)(const YuvRow& row, uint8_t* out, const NextRows& next);
  void (*to_rgb)(uint8_t* pixels, size_t count, const ColorMatrix& matrix);
};

const ImageKernels& image_kernels_for(int isa);

}  // namespace dffdm
