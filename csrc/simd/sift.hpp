// The vector loops of csrc/cython/sift.pyx. Included by each_isa.hpp. Scratch rows have space for a whole last vector.
#include "simd/gradients.hpp"

// The length of the gradient at `count` pixels, and its direction in eighths of a turn, from 0 to 8.
inline void orient(const float* row, std::ptrdiff_t count, std::ptrdiff_t width, float* lengths, float* eighths) {
  for (std::ptrdiff_t x = 0; x < count; x += kLanes) {
    const Gradient g = gradient(row + x, width, count - x);
    // 1 - atan(t) * 4 / pi is the angle within a quadrant; the cubic is good to a third of a degree.
    const Floats t = (abs(g.x) - abs(g.y)) / (abs(g.x) + abs(g.y) + 1e-20f);
    Floats angle = 1 - t * (1.2318592f - 0.2318592f * t * t);
    angle = g.x < 0 ? 4 - angle : angle;
    store(lengths + x, sqrt(g.square()));
    store(eighths + x, g.y < 0 ? 8 - angle : angle);
  }
}

// Each pixel's eight bins: its length, shared between the two nearest.
inline void share(const float* lengths, const float* eighths, std::ptrdiff_t count, float* bins) {
  for (std::ptrdiff_t x = 0; x < count; ++x) {
    const Eight away = Eight{0, 1, 2, 3, 4, 5, 6, 7} - eighths[x];
    const Eight distance = away < 0 ? -away : away, nearness = distance > 4 ? distance - 7 : 1 - distance;
    const Eight shares = (nearness > 0 ? nearness : 0) * lengths[x];
    __builtin_memcpy(bins + 8 * x, &shares, sizeof shares);
  }
}

// The sum of 2 * size - 1 rows under a triangle, which is the bilinear sharing between bins of that size.
inline void blur(const float* const* rows, int size, std::ptrdiff_t count, float* out) {
  for (std::ptrdiff_t x = 0; x < count; x += kLanes) {
    Floats total = float(size) * load(rows[size - 1] + x);
    for (int tap = 1; tap < size; ++tap)
      total += float(tap) * (load(rows[tap - 1] + x) + load(rows[2 * size - 1 - tap] + x));
    store(out + x, total);
  }
}

// `count` descriptors, `step` floats apart, from 4x4 bins that are `down` and `across` floats apart.
inline void describe(const float* bins, std::ptrdiff_t down, std::ptrdiff_t across, std::ptrdiff_t step,
                     std::ptrdiff_t count, const float* weights, float* out) {
  constexpr int kVectors = 128 / kLanes;
  // Passes over the whole row let one descriptor's square root overlap with the next one's work.
  for (std::ptrdiff_t x = 0; x < count; ++x)
    for (int bin = 0; bin < 16; ++bin)
      __builtin_memcpy(out + 128 * x + 8 * bin, bins + x * step + bin / 4 * down + bin % 4 * across, 8 * sizeof(float));
  for (int pass = 0; pass < 2; ++pass) {
    for (float* descriptor = out; descriptor < out + 128 * count; descriptor += 128) {
      Floats values[kVectors], squares = {};
      DFFDM_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        values[v] = load(descriptor + v * kLanes);
        values[v] = pass ? min(values[v], splat(0.2f)) : values[v] * load(weights + v * kLanes);
        squares += values[v] * values[v];
      }
      const float gain = 1 / __builtin_sqrtf(sum(squares) + 1e-12f);
      DFFDM_UNROLL
      for (int v = 0; v < kVectors; ++v) store(descriptor + v * kLanes, values[v] * gain);
    }
  }
}

constexpr SiftKernels kSiftKernels = {orient, share, blur, describe};
