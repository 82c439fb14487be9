// The vector loops of csrc/cython/hog.pyx. Included by each_isa.hpp. Scratch rows have space for a whole last vector.
#include "simd/gradients.hpp"

// The length and the directed bin (0 to 17) of the gradient at `count` pixels.
inline void orient(const float* row, std::ptrdiff_t count, std::ptrdiff_t width, float* lengths, int32_t* bins) {
  // Bins 5 to 8 mirror bins 4 to 1, so the nearest is found in one quadrant, by the tangents of 10, 30, 50 and 70
  // degrees.
  constexpr float kBorders[] = {0.17632698f, 0.57735027f, 1.19175359f, 2.74747742f};
  for (std::ptrdiff_t x = 0; x < count; x += kLanes) {
    const Gradient g = gradient(row + x, width, count - x);
    Ints bin = {};
    for (const float border : kBorders) bin -= abs(g.y) > border * abs(g.x);
    // A vertical gradient lies between two bins, and VLFeat gives it to the first: 4 or 13.
    const Ints upward = g.y < 0, leftward = upward ? g.x <= 0 : g.x < 0;
    bin = upward ? (leftward ? 9 + bin : (bin == 0 ? bin : 18 - bin)) : (leftward ? 9 - bin : bin);
    store(lengths + x, sqrt(g.square()));
    store(bins + x, bin);
  }
}

// `histogram` is 18 rows of `stride` cells.
inline void measure_energy(const float* histogram, std::ptrdiff_t stride, std::ptrdiff_t cells, float* energy) {
  for (std::ptrdiff_t x = 0; x < cells; x += kLanes) {
    Floats total = {};
    for (int bin = 0; bin < 9; ++bin) {
      const Floats undirected = load(histogram + bin * stride + x) + load(histogram + (bin + 9) * stride + x);
      total += undirected * undirected;
    }
    store(energy + x, total);
  }
}

DFFDM_INLINE void describe_uoctti(const float* bins, std::ptrdiff_t stride, const Floats (&gains)[4], Floats* out) {
  Floats textures[4] = {};
  for (int bin = 0; bin < 9; ++bin) {
    const Floats forward = load(bins + bin * stride), backward = load(bins + (bin + 9) * stride);
    Floats forwards = {}, backwards = {}, both = {};
    for (int block = 0; block < 4; ++block) {
      forwards += min(gains[block] * forward, splat(kHogClip));
      backwards += min(gains[block] * backward, splat(kHogClip));
      const Floats undirected = min(gains[block] * (forward + backward), splat(kHogClip));
      both += undirected;
      textures[block] += undirected;
    }
    out[bin] = 0.5f * forwards, out[bin + 9] = 0.5f * backwards, out[bin + 18] = 0.5f * both;
  }
  for (int block = 0; block < 4; ++block) out[27 + block] = textures[block] * 0.23570226f;  // 1 / sqrt(18)
}

DFFDM_INLINE void describe_dalal_triggs(const float* bins, std::ptrdiff_t stride, const Floats (&gains)[4],
                                        Floats* out) {
  for (int bin = 0; bin < 9; ++bin) {
    const Floats undirected = load(bins + bin * stride) + load(bins + (bin + 9) * stride);
    for (int block = 0; block < 4; ++block) out[9 * block + bin] = min(gains[block] * undirected, splat(kHogClip));
  }
}

// One row of features, channels last. Each row of energy has a copy of its first and last cell on either side.
inline void describe(const float* histogram, std::ptrdiff_t stride, const float* above, const float* middle,
                     const float* below, std::ptrdiff_t cells, bool dalal_triggs, int channels, float* out) {
  Floats planar[kHogMaxChannels] = {};
  for (std::ptrdiff_t x = 0; x < cells; x += kLanes) {
    Floats gains[4];
    for (int block = 0; block < 4; ++block) {
      const float *own = middle + x - 1 + block % 2, *other = (block < 2 ? above : below) + x - 1 + block % 2;
      gains[block] = 1 / sqrt(load(own) + load(own + 1) + load(other) + load(other + 1) + 1e-4f);
    }
    if (dalal_triggs) {
      describe_dalal_triggs(histogram + x, stride, gains, planar);
    } else {
      describe_uoctti(histogram + x, stride, gains, planar);
    }
    for (int lane = 0; lane < kLanes && x + lane < cells; ++lane)
      for (int c = 0; c < channels; c += 4, out += 4)
        store(out, Four{planar[c][lane], planar[c + 1][lane], planar[c + 2][lane], planar[c + 3][lane]});
  }
}

constexpr HogKernels kHogKernels = {orient, measure_energy, describe};
