// Packed copies of some rows of an image whose pixels lie too far apart to be blended in place.
#pragma once

#include <vector>

#include "image/image_view.hpp"

namespace dffdm {

class GatheredRows {
 public:
  static constexpr int kQuad = 4;   // neighbouring columns
  static constexpr int kPixel = 4;  // bytes

  // Only the quads that begin at the columns `firsts` are copied. They come from left to right, or overlap.
  GatheredRows(const ImageView& image, const std::vector<int>& firsts);

  // Replaces the gathered rows. A transposed image is read fastest many rows at a time.
  void gather(std::vector<int> rows);
  // The red of the first pixel of a row that was gathered, and the step from there to its green.
  const uint8_t* row(int y) const;
  ptrdiff_t channel() const { return is_transposed_ ? image_.channel : 1; }

 private:
  int red_byte() const { return channel() < 0 ? 2 : 0; }  // of a gathered pixel
  void gather_transposed();

  ImageView image_;
  bool is_transposed_;  // the pixels of a column are neighbours in memory
  ptrdiff_t stride_;    // an odd number of cache lines, so that rows do not evict each other
  std::vector<int> quads_, rows_;
  std::vector<uint8_t> bytes_;
};

}  // namespace dffdm
