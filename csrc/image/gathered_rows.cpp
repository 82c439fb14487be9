#include "image/gathered_rows.hpp"

#include <algorithm>
#include <cstdlib>

namespace dffdm {
namespace {

constexpr int kCacheLine = 64;
constexpr size_t kQuadsAhead = 4;

}  // namespace

GatheredRows::GatheredRows(const ImageView& image, const std::vector<int>& firsts)
    : image_(image),
      is_transposed_(std::abs(image.row) >= 3 && std::abs(image.row) <= kPixel && std::abs(image.channel) == 1 &&
                     image.width >= kQuad),
      stride_(((ptrdiff_t(image.width) * kPixel + kCacheLine - 1) / kCacheLine | 1) * kCacheLine) {
  for (const int first : firsts) {
    const int covered = quads_.empty() ? 0 : quads_.back() + kQuad;
    if (is_transposed_ && covered < std::min(first + kQuad, image.width))
      quads_.push_back(std::min(std::max(first, covered), image.width - kQuad));
  }
}

void GatheredRows::gather(std::vector<int> rows) {
  std::sort(rows.begin(), rows.end());
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  rows_ = std::move(rows);
  bytes_.resize(std::max<size_t>(bytes_.size(), rows_.size() * stride_));
  if (is_transposed_) return gather_transposed();
  for (size_t i = 0; i < rows_.size(); ++i) copy_row(image_, rows_[i], &bytes_[i * stride_], kPixel);
}

const uint8_t* GatheredRows::row(int y) const {
  const size_t index = std::lower_bound(rows_.begin(), rows_.end(), y) - rows_.begin();
  return &bytes_[index * stride_ + red_byte()];
}

void GatheredRows::gather_transposed() {
  // Pixels are moved whole, in their own order of channels.
  const ImageView stored = {image_.data - red_byte(), image_.height, image_.width, image_.row, image_.pixel, 1};
  const ptrdiff_t row = stored.row, pixel = stored.pixel, stride = stride_;
  const int *begin = rows_.data(), *end = begin + rows_.size();
  uint8_t* start = bytes_.data();
  // The row that lies last in memory may have no fourth byte.
  if (row > 0 && end[-1] == stored.height - 1) {
    --end;
    copy_row(stored, *end, start + (end - begin) * stride, kPixel);
  } else if (row < 0 && *begin == 0) {
    copy_row(stored, *begin, start, kPixel);
    ++begin, start += stride;
  }
  if (begin == end) return;

  const ptrdiff_t lowest = std::min(*begin * row, end[-1] * row), highest = std::max(*begin * row, end[-1] * row);
  for (size_t q = 0; q < quads_.size(); ++q) {
    const uint8_t* const ahead = stored.data + quads_[std::min(q + kQuadsAhead, quads_.size() - 1)] * pixel;
    for (ptrdiff_t at = lowest; at < highest + kCacheLine; at += kCacheLine)
      for (int k = 0; k < kQuad; ++k) __builtin_prefetch(ahead + k * pixel + std::min(at, highest));
    const uint8_t* const from = stored.data + quads_[q] * pixel;
    uint8_t* to = start + quads_[q] * kPixel;
    for (const int* y = begin; y < end; ++y, to += stride) {
      uint32_t quad[kQuad];
      for (int k = 0; k < kQuad; ++k) std::memcpy(&quad[k], from + *y * row + k * pixel, kPixel);
      std::memcpy(to, quad, sizeof quad);
    }
  }
}

}  // namespace dffdm
