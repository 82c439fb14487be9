// Resizing, from RGB of any strides or from YUV, to packed pixels of four bytes.
#pragma once

#include <vector>

#include "image/gathered_rows.hpp"
#include "image/kernels.hpp"
#include "image/image_view.hpp"

namespace dffdm {

struct Region {
  double left, top, right, bottom;
};

// Maps a region of images of one size to a fixed size. Each output pixel averages the area that it covers, which
// for upsampling is bilinear. Pixels whose centres lie outside the image take the mean color of the others.
class Resampler {
 public:
  // With `bounded`, a large area is sampled by runs of neighbours spread over it, so time stops growing with it.
  Resampler(int isa, int image_width, int image_height, Region region, int width, int height, bool bounded);

  // Sets the output pixels that lie outside the image to `color`.
  void fill_outside_with(const Canvas& canvas, std::array<uint8_t, 4> color) const;
  Canvas resize(const ImageView& image) const;

 private:
  static constexpr int kRowRun = 2, kColumnRun = 4, kBlock = 4;
  static constexpr int kBoundedRuns = 2, kMaxSamples = 64;
  static constexpr int kSlack = 64;  // a quad at either end reaches past the row, with weights of zero

  // How an axis is read: in at most `max_runs` runs of neighbouring samples, whose weights sum to `weight_sum`.
  struct Sampling {
    int run_length, max_runs, weight_sum;
    bool touching;  // runs that cannot cover an output's area overlap at its middle, and are not spread over it
  };
  struct Run {
    int first, weights[4];
  };
  // For the outputs `begin` to `end`, which lie inside the image: `runs` runs each.
  struct Axis {
    Axis(int source, std::pair<double, double> part, int length, Sampling sampling);
    // Each adds the runs of one output, whose area is `low` to `high`.
    void cover(double low, double high, int source, const Sampling& sampling);
    void sample(double low, double high, int source, const Sampling& sampling);
    int begin, end, runs;
    std::vector<Run> taps;
  };

  const Run* get_runs(int y) const { return rows_.taps.data() + size_t(y - rows_.begin) * rows_.runs; }
  ColumnTaps column_taps() const {
    return {firsts_.data(), weights_.data(), columns_.runs, columns_.end - columns_.begin};
  }
  GatheredRows gathered_rows(ImageView image) const;
  std::vector<int> list_source_rows(int begin, int end) const;  // for these rows of the output
  Canvas resize_oriented(const Yuv& yuv, int display_width, int display_height) const;
  Canvas resize_stored(const Yuv& yuv) const;
  void fill_outside(const Canvas& canvas) const;

  const ImageKernels& kernels_;
  int isa_;
  Region region_;
  bool bounded_;
  int width_, height_;
  Axis columns_, rows_;
  int first_column_ = 0, column_count_ = 0;  // the part of a row that is read
  std::vector<int> firsts_;
  std::vector<int8_t> weights_;
};

}  // namespace dffdm
