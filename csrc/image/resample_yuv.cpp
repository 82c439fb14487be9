// Resizing YUV. The planes are downsampled as stored; only the small result is converted and oriented.
// tests/image/yuv_reference.py is the specification.
#include <algorithm>
#include <cstring>

#include "image/resample.hpp"

namespace dffdm {
namespace {

// The part of a plane's rows that is read, with whatever lies between its samples.
struct Band {
  const uint8_t* start;
  ptrdiff_t row, length;
};

struct Bands {
  Band bands[3];
  int count;
};

// For `pixels` columns from `first`, which starts a chroma sample.
Bands get_bands(const Yuv& yuv, int first, int pixels) {
  const int first_sample = first >> yuv.chroma_shift_x, samples = (pixels + yuv.chroma_shift_x) >> yuv.chroma_shift_x;
  const uint8_t* const chroma = std::min(yuv.u.data, yuv.v.data);
  if (yuv.packing == Packing::kPacked)
    return {{{std::min(yuv.luma.data, chroma) + 2 * first, yuv.luma.row, 4 * samples}}, 1};
  const Band luma = {yuv.luma.data + first, yuv.luma.row, pixels};
  if (yuv.packing == Packing::kSemiPlanar) return {{luma, {chroma + 2 * first_sample, yuv.u.row, 2 * samples}}, 2};
  const Band u = {yuv.u.data + first_sample, yuv.u.row, samples};
  return {{luma, u, {yuv.v.data + first_sample, yuv.v.row, samples}}, 3};
}

// Which byte of a joined pixel holds each of Y, U and V.
std::array<int, 3> get_channel_offsets(const Yuv& yuv) {
  const bool swapped = yuv.packing != Packing::kPlanar && yuv.v.data < yuv.u.data;
  return {0, 1 + swapped, 2 - swapped};
}

Canvas apply_orientation(const Canvas& stored, const Yuv& yuv) {
  Canvas oriented = yuv.transposed ? Canvas(stored.height, stored.width) : Canvas(stored.width, stored.height);
  const ptrdiff_t row = yuv.transposed ? 4 : stored.row, pixel = yuv.transposed ? stored.row : 4;
  const ptrdiff_t step = yuv.mirrored ? -pixel : pixel;
  const int width = oriented.width;
  for (int y = 0; y < oriented.height; ++y) {
    const uint8_t* const from =
        stored.data + (yuv.flipped ? oriented.height - 1 - y : y) * row + (yuv.mirrored ? width - 1 : 0) * pixel;
    uint8_t* const to = oriented.at(y, 0);
    for (int x = 0; x < width; ++x) std::memcpy(to + 4 * x, from + x * step, 4);
  }
  return oriented;
}

}  // namespace

Canvas Resampler::resize_oriented(const Yuv& yuv, int display_width, int display_height) const {
  const bool has_orientation = yuv.transposed || yuv.flipped || yuv.mirrored;
  if (!has_orientation && yuv.width == display_width && yuv.height == display_height) return resize_stored(yuv);
  auto [left, top, right, bottom] = region_;
  int width = width_, height = height_;
  if (yuv.mirrored) left = display_width - region_.right, right = display_width - region_.left;
  if (yuv.flipped) top = display_height - region_.bottom, bottom = display_height - region_.top;
  if (yuv.transposed)
    std::swap(left, top), std::swap(right, bottom), std::swap(width, height), std::swap(display_width, display_height);
  const double scale_x = double(yuv.width) / display_width, scale_y = double(yuv.height) / display_height;
  const Region region = {left * scale_x, top * scale_y, right * scale_x, bottom * scale_y};
  Canvas stored = Resampler(isa_, yuv.width, yuv.height, region, width, height, bounded_).resize_stored(yuv);
  return has_orientation ? apply_orientation(stored, yuv) : std::move(stored);
}

Canvas Resampler::resize_stored(const Yuv& yuv) const {
  Canvas canvas(width_, height_);
  const int skipped = first_column_ & yuv.chroma_shift_x, pixels = column_count_ + skipped;
  const size_t row_capacity = (2 * size_t(pixels) + 4 * kSlack) / kSlack * kSlack;
  std::vector<uint8_t> buffer(5 * row_capacity + kSlack);
  uint8_t* const start = buffer.data() + -reinterpret_cast<uintptr_t>(buffer.data()) % kSlack;
  uint8_t *const blended[3] = {start, start + row_capacity, start + 2 * row_capacity}, *const joined =
                                                                                           start + 3 * row_capacity;
  const Bands bands = get_bands(yuv, first_column_ - skipped, pixels);
  const YuvRow row = {blended[0],
                      blended[1],
                      blended[2],
                      pixels,
                      yuv.packing,
                      yuv.chroma_shift_x,
                      std::min(yuv.u.data, yuv.v.data) < yuv.luma.data};
  QuadLayout layout = {joined + 4 * skipped, 4, {}};
  const std::array<int, 3> offsets = get_channel_offsets(yuv);
  for (int i = 0; i < 3 * kColumnRun; ++i) layout.order[i] = i % kColumnRun * 4 + offsets[i / kColumnRun];
  const ColumnTaps columns = column_taps();

  // The rows of the luma, and of the chroma if it has planes. Each is computed once, two output rows ahead.
  struct Lines {
    int count, lines[kMaxSamples], weights[kMaxSamples];
  } ring[4][2];
  const auto plan = [&](int y) {
    for (const bool is_chroma : {false, true}) {
      Lines& planned = ring[y % 4][is_chroma];
      const Run* const runs = get_runs(std::min(y, rows_.end - 1));
      const bool halved = is_chroma && yuv.chroma_shift_y;
      // Of two runs' subsampled chroma, only the inner rows are read, which saves a third of their bytes.
      const bool inner = halved && bounded_ && rows_.runs == kBoundedRuns;
      int count = 0;
      for (int r = 0; r < rows_.runs; ++r)
        for (int i = 0; i < kRowRun; ++i) {
          const int line = std::min(runs[r].first + (inner ? 1 - r : i), yuv.height - 1) >> halved;
          if (halved && count && planned.lines[count - 1] == line)
            planned.weights[count - 1] += runs[r].weights[i];
          else if (runs[r].weights[i])
            planned.lines[count] = line, planned.weights[count++] = runs[r].weights[i];
        }
      planned.count = count;
    }
  };
  const auto get_next_rows = [&](int index, int y) {
    const Band& band = bands.bands[index];
    const Lines& planned = ring[y % 4][index > 0];
    NextRows next = {{}, band.length, 0};
    for (int i = 0; i < 4; ++i) next.rows[i] = band.start + planned.lines[std::min(i, planned.count - 1)] * band.row;
    return next;
  };
  if (column_count_ && rows_.begin < rows_.end) plan(rows_.begin), plan(rows_.begin + 1);
  for (int y = rows_.begin; y < rows_.end && column_count_; ++y) {
    plan(y + 2);
    NextRows next[3];
    for (int index = 0; index < bands.count; ++index) {
      const Band& band = bands.bands[index];
      const Lines& planned = ring[y % 4][index > 0];
      RowTap taps[kMaxSamples];
      for (int i = 0; i < planned.count; ++i) taps[i] = {band.start + planned.lines[i] * band.row, planned.weights[i]};
      get_next_rows(index, y + 2).look_up_pages();
      kernels_.blend_rows(taps, planned.count, blended[index], next[index] = get_next_rows(index, y + 1));
    }
    // Blending has fetched the first half of each next row. Joining fetches the chroma's other half.
    NextRows chroma = bands.count > 1 ? next[1] : NextRows{{joined, joined, joined, joined}, 0, 0};
    if (bands.count > 2) std::copy_n(next[2].rows, 2, chroma.rows + 2);
    kernels_.join(row, joined, chroma);
    kernels_.blend_columns(layout, columns, canvas.at(y, columns_.begin), next[0]);
  }
  kernels_.to_rgb(canvas.bytes.get() + rows_.begin * canvas.row, size_t(rows_.end - rows_.begin) * width_, yuv.matrix);
  fill_outside(canvas);
  return canvas;
}

}  // namespace dffdm
