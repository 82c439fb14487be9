// The innermost loops of csrc/windows.pyx. Included by each_isa.hpp.

constexpr int kTaps = 4;  // cells of a window that are held in registers at once
constexpr int kMaxRunLength = kRegisters - 8;

// Neighbouring positions overlap, so each loaded feature meets all the taps: Run + 2 * Taps loads for Run * Taps
// products.
template <int Run, int Taps>
DFFDM_INLINE void add_taps(Floats (&totals)[Run], const float* features, const float* weights, const Sweep& sweep) {
  Floats taps[Taps];
  DFFDM_UNROLL
  for (int tap = 0; tap < Taps; ++tap) taps[tap] = load(weights + tap * sweep.weights_along);
  DFFDM_UNROLL
  for (int cell = 0; cell < Run + Taps - 1; ++cell, features += sweep.features_along) {
    const Floats feature = load(features);
    DFFDM_UNROLL
    for (int tap = 0; tap < Taps; ++tap)
      if (cell - tap >= 0 && cell - tap < Run) totals[cell - tap] += feature * taps[tap];
  }
}

template <int Run>
void score_run(const Sweep& sweep, const float* features, const float* weights, float* scores) {
  Floats totals[Run];
  DFFDM_UNROLL
  for (int i = 0; i < Run; ++i) totals[i] = Floats{};
  for (int line = 0; line < sweep.cells_across; ++line) {
    for (int channel = 0; channel < sweep.channels; channel += kLanes) {
      const float* f = features + line * sweep.features_across + channel;
      const float* w = weights + line * sweep.weights_across + channel;
      int left = sweep.cells_along;
      for (; left >= kTaps; left -= kTaps, f += kTaps * sweep.features_along, w += kTaps * sweep.weights_along)
        add_taps<Run, kTaps>(totals, f, w, sweep);
      if (left == 3) add_taps<Run, 3>(totals, f, w, sweep);
      if (left == 2) add_taps<Run, 2>(totals, f, w, sweep);
      if (left == 1) add_taps<Run, 1>(totals, f, w, sweep);
    }
  }
  DFFDM_UNROLL
  for (int i = 0; i < Run; ++i) scores[i * sweep.scores_along] = sum(totals[i]);
}

template <int... Shorter>
ScoreRun run_scorer(int run, std::integer_sequence<int, Shorter...>) {
  static constexpr ScoreRun kByLength[] = {score_run<Shorter + 1>...};
  return kByLength[run - 1];
}

inline ScoreRun run_scorer(int run) { return run_scorer(run, std::make_integer_sequence<int, kMaxRunLength>{}); }

// 2 ** x to six digits, for x up to 0.
DFFDM_INLINE Floats exp2_negative(Floats x) {
  x = max(x, splat(-100));
  const Ints whole = __builtin_convertvector(x - 0.5f, Ints);
  const Floats t = (x - __builtin_convertvector(whole, Floats)) * 0.69314718f;
  const Floats series =
      1 + t * (1 + t * (1 / 2.f + t * (1 / 6.f + t * (1 / 24.f + t * (1 / 120.f + t * (1 / 720.f))))));
  return (Floats)((Ints)series + whole * (1 << 23));
}

// Adds one block of support vectors' terms to the scores of kRbfSamples samples. The block is (length + 2) rows of
// kRbfBlock: the vectors' entries, their offsets and their coefficients. `offsets` has the samples' own.
inline void add_rbf_terms(const float* samples, const float* offsets, int length, const float* block, float* scores) {
  constexpr int kWide = kRegisters / 8;
  for (int first = 0; first < kRbfBlock; first += kWide * kLanes) {
    Floats powers[kRbfSamples][kWide] = {};
    const float* row = block + first;
    for (int k = 0; k < length; ++k, row += kRbfBlock) {
      DFFDM_UNROLL
      for (int s = 0; s < kRbfSamples; ++s) {
        DFFDM_UNROLL
        for (int v = 0; v < kWide; ++v) powers[s][v] += samples[s * length + k] * load(row + v * kLanes);
      }
    }
    DFFDM_UNROLL
    for (int s = 0; s < kRbfSamples; ++s) {
      Floats total = {};
      DFFDM_UNROLL
      for (int v = 0; v < kWide; ++v)
        total += exp2_negative(powers[s][v] + load(row + v * kLanes) + offsets[s]) * load(row + kRbfBlock + v * kLanes);
      scores[s] += sum(total);
    }
  }
}
