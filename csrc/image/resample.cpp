#include "image/resample.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <utility>

namespace dffdm {
namespace {

constexpr int kLongRow = 2600;     // pixels; past it memory is the cost, so rows are read as 1-2-1, not two pairs
constexpr int kGatheredRows = 64;  // at a time

// Weights are differences of a rounded running total, so they always sum to `weight_sum`.
struct WeightQuantizer {
  int weight_sum, total = 0;
  int advance_to(double fraction) {
    const int before = std::exchange(total, int(fraction * weight_sum + 0.5));
    return total - before;
  }
};

}  // namespace

Standardization compute_standardization(const ImageView& image) {
  int64_t sums[3] = {}, squares = 0, count = 0;
  uint8_t min_level = 255, max_level = 0;
  constexpr int kChunk = 64;  // samples are gathered by color first, so that the compiler sums them in vectors
  for (int y = 0; y < image.height; y += kStandardizationStep)
    for (int x = 0; x < image.width;) {
      uint8_t samples[3][kChunk];
      int taken = 0;
      for (; taken < kChunk && x < image.width; ++taken, x += kStandardizationStep)
        for (int c = 0; c < 3; ++c) samples[c][taken] = image.data[y * image.row + x * image.pixel + c * image.channel];
      for (int c = 0; c < 3; ++c) {
        int sum = 0, sum_of_squares = 0;
        for (int i = 0; i < taken; ++i) {
          const uint8_t level = samples[c][i];
          sum += level, sum_of_squares += level * level;
          min_level = std::min(min_level, level), max_level = std::max(max_level, level);
        }
        sums[c] += sum, squares += sum_of_squares;
      }
      count += taken;
    }
  Standardization standardization;
  double variance = double(squares) / count;
  for (int c = 0; c < 3; ++c) {
    const double mean = double(sums[c]) / count;
    standardization.mean[c] = mean, variance -= mean * mean;
  }
  const double deviation = std::max(std::sqrt(std::max(variance, 0.0) / 3), (max_level - min_level) / kRangeRatio);
  standardization.gain = 1 / (deviation + kNoiseFloor);
  return standardization;
}

Resampler::Axis::Axis(int source, std::pair<double, double> part, int length, Sampling sampling) {
  const double from = part.first, to = part.second;
  const double step = (to - from) / length, span = std::max(step, 1.0);
  begin = std::clamp(std::ceil(-from / step - 0.5), 0.0, double(length));
  end = std::clamp(std::ceil((source - from) / step - 0.5), double(begin), double(length));
  const auto covered = [&](int i) {
    const double center = from + (i + 0.5) * step;
    const double low = std::clamp(center - span / 2, 0.0, source - 0.25);
    return std::pair(low, std::clamp(center + span / 2, low + 0.25, double(source)));
  };
  int samples = 1;
  for (int i = begin; i < end; ++i) {
    const auto [low, high] = covered(i);
    samples = std::max(samples, int(high - 1e-6) - int(low) + 1);
  }
  const int run_length = sampling.run_length;
  runs = std::min((samples + run_length - 1) / run_length, sampling.max_runs);
  taps.reserve(size_t(end - begin) * runs);
  for (int i = begin; i < end; ++i) {
    const auto [low, high] = covered(i);
    if (samples <= runs * run_length)
      cover(low, high, source, sampling);
    else
      sample(low, high, source, sampling);
  }
}

void Resampler::Axis::cover(double low, double high, int source, const Sampling& sampling) {
  WeightQuantizer quantizer = {sampling.weight_sum};
  for (int r = 0, next = low; r < runs; ++r) {
    Run& run = taps.emplace_back(Run{std::min(next, source - 1), {}});
    for (int k = 0; k < sampling.run_length; ++k)
      run.weights[k] = quantizer.advance_to(std::min((++next - low) / (high - low), 1.0));
  }
}

void Resampler::Axis::sample(double low, double high, int source, const Sampling& sampling) {
  WeightQuantizer quantizer = {sampling.weight_sum};
  const int run_length = sampling.run_length;
  for (int r = 0; r < runs; ++r) {
    const double center = sampling.touching ? (low + high - runs + 1) / 2 + r : low + (high - low) * (r + 0.5) / runs;
    Run& run = taps.emplace_back(Run{std::clamp(int(center - (run_length - 1) / 2.0), 0, source - run_length), {}});
    for (int k = 0; k < run_length; ++k) run.weights[k] = quantizer.advance_to((r + (k + 1.0) / run_length) / runs);
  }
}

Resampler::Resampler(int isa, int image_width, int image_height, Region region, int width, int height, bool bounded)
    : kernels_(image_kernels_for(isa)),
      isa_(isa),
      region_(region),
      bounded_(bounded),
      width_(width),
      height_(height),
      columns_(image_width, {region.left, region.right}, width,
               {kColumnRun, bounded ? kBoundedRuns : kMaxSamples / kColumnRun, kColumnWhole, false}),
      rows_(image_height, {region.top, region.bottom}, height,
            {kRowRun, bounded ? kBoundedRuns : kMaxSamples / kRowRun, kRowWhole,
             region.right - region.left > kLongRow && bounded}) {
  if (columns_.taps.empty()) return;
  first_column_ = columns_.taps.front().first;
  column_count_ = std::min(columns_.taps.back().first + kColumnRun, image_width) - first_column_;
  const int outputs = columns_.end - columns_.begin, quads = columns_.runs;
  firsts_.resize(size_t(outputs + kBlock - 1) / kBlock * kBlock * quads);
  weights_.resize(16 * firsts_.size());
  for (int x = 0; x < outputs; ++x)
    for (int q = 0; q < quads; ++q) {
      const Run& run = columns_.taps[size_t(x) * quads + q];
      const size_t index = (size_t(x) / kBlock * quads + q) * kBlock + x % kBlock;
      firsts_[index] = run.first - first_column_;
      int8_t quad[kColumnRun];
      std::copy_n(run.weights, kColumnRun, quad);
      for (int c = 0; c < 3; ++c) std::memcpy(&weights_[16 * index + c * kColumnRun], quad, kColumnRun);
    }
}

Canvas Resampler::resize(const ImageView& image) const {
  if (image.yuv) return resize_oriented(*image.yuv, image.width, image.height);
  Canvas canvas(width_, height_);
  // Rows are blended as they lie in memory where that wastes little, whatever the order of pixels and channels.
  const bool dense = std::abs(image.pixel) <= 4 && std::abs(image.channel) <= 1;
  std::optional<GatheredRows> gathered;
  if (!dense) gathered = gathered_rows(image);
  const ptrdiff_t pixel = dense ? image.pixel : GatheredRows::kPixel;
  const ptrdiff_t channel = dense ? image.channel : gathered->channel();
  const auto lowest_byte = [=](int pixels) {
    return std::min<ptrdiff_t>((pixels - 1) * pixel, 0) + std::min<ptrdiff_t>(2 * channel, 0);
  };
  const ptrdiff_t lowest = lowest_byte(column_count_),
                  length = std::abs((column_count_ - 1) * pixel) + 2 * std::abs(channel) + 1;

  std::vector<uint8_t> buffer(length + 3 * kSlack);
  uint8_t* const blended = buffer.data() + kSlack + -reinterpret_cast<uintptr_t>(buffer.data()) % kSlack;
  QuadLayout layout = {blended - lowest + lowest_byte(kColumnRun), pixel, {}};
  for (int i = 0; i < 3 * kColumnRun; ++i)
    layout.order[i] = i % kColumnRun * pixel + i / kColumnRun * channel - lowest_byte(kColumnRun);
  const ColumnTaps columns = column_taps();

  const auto source = [&](int y) {
    if (!dense) return gathered->row(y);
    return image.data + std::min(y, image.height - 1) * image.row + first_column_ * image.pixel;
  };
  // The first four that an output row reads. If there is nothing to prefetch, they point to the buffer.
  const auto get_next_rows = [&](int y) {
    NextRows next = {{blended, blended, blended, blended}, length, 0};
    for (int i = 0; i < 4 && dense && y < rows_.end; ++i) {
      const Run& run = get_runs(y)[std::min(i / kRowRun, rows_.runs - 1)];
      next.rows[i] = source(run.first + i % kRowRun) + lowest;
    }
    return next;
  };
  const int batch = std::max(kGatheredRows / (kRowRun * rows_.runs), 1);
  const Run* run = rows_.taps.data();
  for (int y = rows_.begin; y < rows_.end && column_count_; ++y) {
    if (!dense && (y - rows_.begin) % batch == 0) gathered->gather(list_source_rows(y, std::min(y + batch, rows_.end)));
    RowTap taps[kMaxSamples];
    int count = 0;
    for (int r = 0; r < rows_.runs; ++r, ++run)
      for (int i = 0; i < kRowRun; ++i)
        if (run->weights[i]) taps[count++] = {source(run->first + i) + lowest, run->weights[i]};
    const NextRows next = get_next_rows(y + 1);
    get_next_rows(y + 2).look_up_pages();
    kernels_.blend_rows(taps, count, blended, next);
    kernels_.blend_columns(layout, columns, canvas.at(y, columns_.begin), next);
  }
  fill_outside(canvas);
  return canvas;
}

GatheredRows Resampler::gathered_rows(ImageView image) const {
  static_assert(GatheredRows::kQuad == kColumnRun);
  image.data += first_column_ * image.pixel, image.width = column_count_;
  std::vector<int> firsts;
  for (const Run& run : columns_.taps) firsts.push_back(run.first - first_column_);
  return {image, firsts};
}

std::vector<int> Resampler::list_source_rows(int begin, int end) const {
  std::vector<int> rows;
  for (const Run* run = get_runs(begin); run < get_runs(end); ++run)
    for (int i = 0; i < kRowRun; ++i)
      if (run->weights[i]) rows.push_back(run->first + i);
  return rows;
}

void Resampler::fill_outside(const Canvas& canvas) const {
  const int width = columns_.end - columns_.begin, height = rows_.end - rows_.begin;
  if (width == width_ && height == height_) return;
  std::array<uint8_t, 4> color = {};
  if (width && height) {
    const Standardization inside =
        compute_standardization({canvas.at(rows_.begin, columns_.begin), height, width, canvas.row, 4, 1});
    for (int c = 0; c < 3; ++c) color[c] = inside.mean[c] + 0.5f;
  }
  fill_outside_with(canvas, color);
}

void Resampler::fill_outside_with(const Canvas& canvas, std::array<uint8_t, 4> color) const {
  for (int y = 0; y < height_; ++y) {
    const bool inside = y >= rows_.begin && y < rows_.end;
    for (int x = 0; x < (inside ? columns_.begin : width_); ++x) std::memcpy(canvas.at(y, x), color.data(), 4);
    for (int x = columns_.end; inside && x < width_; ++x) std::memcpy(canvas.at(y, x), color.data(), 4);
  }
}

}  // namespace dffdm
