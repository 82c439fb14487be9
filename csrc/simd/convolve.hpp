// Direct convolution: a tile of pixels by a panel of output channels stays in registers.

constexpr int kPanelVectors = kRegisters == 32 ? 3 : 2;
constexpr int kShortTile = 4;
constexpr int kPixelsAtOnce = 96;  // each panel passes over this many while they are in the cache

constexpr int tile_pixels(int vectors) { return std::min(8, (kRegisters == 32 ? 24 : kLanes == 4 ? 8 : 12) / vectors); }

// Where each pixel's window and result are. Spare entries repeat the last pixel, so a short tile needs no other loop.
struct PixelPointers {
  char *in[kPixelsAtOnce + 8], *residual[kPixelsAtOnce + 8], *out[kPixelsAtOnce + 8];
};

// In whole vectors, so it may write a few more than `count`.
DFFDM_INLINE void fill_pointers(char** to, int count, char* first, ptrdiff_t step) {
  typedef uintptr_t Addresses __attribute__((vector_size(sizeof(Floats))));
  constexpr int kEach = sizeof(Addresses) / sizeof(char*);
  Addresses indices = {};
  for (int i = 0; i < kEach; ++i) indices[i] = i;
  Addresses addresses = reinterpret_cast<uintptr_t>(first) + indices * uintptr_t(step);
  for (int i = 0; i < count; i += kEach, addresses += uintptr_t(kEach * step)) store(to + i, addresses);
}

// Enough lines for two tiles to fetch a whole panel.
constexpr int fetches_per_word(int vectors) { return vectors == 1 ? 0 : (vectors * sizeof(Floats) + 127) / 128; }

// Weights come from far caches, so each panel fetches the next one while it works.
struct Lookahead {
  const char* next;
  int step;
};

DFFDM_INLINE Lookahead lookahead_for(const Layer& layer, const Panel& panel, ptrdiff_t words, int words_per_fetch,
                                     int tiles) {
  const int word_bytes = panel.vectors * sizeof(Floats);
  return {layer.weights + ptrdiff_t(panel.weights) * sizeof(Floats) + words * word_bytes,
          std::min(64, words_per_fetch * word_bytes / std::max(tiles, 1))};
}

template <class Sum, int kPixels, int kVectors>
DFFDM_INLINE void start_tile(Sum (&sums)[kPixels][kVectors], const char** in, const PixelPointers& pointers, int at) {
  DFFDM_UNROLL
  for (int p = 0; p < kPixels; ++p) {
    in[p] = pointers.in[at + p];
    DFFDM_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[p][v] = Sum{};
  }
}

enum class Epilogue { kSums, kFloats, kFloatsWithResidual, kActivated, kBytes };

// A layer with no bias stores its bare sums.
DFFDM_INLINE Epilogue get_epilogue(const Layer& layer, const Operands& operands) {
  if (layer.to_bytes) return Epilogue::kBytes;
  if (layer.activation.curve != Curve::kFloor) return Epilogue::kActivated;
  return operands.residual.data ? Epilogue::kFloatsWithResidual : layer.bias ? Epilogue::kFloats : Epilogue::kSums;
}

// A copy of what the epilogue needs, which its stores cannot alias.
struct EpilogueParameters {
  const float *scale, *bias;
  float floor;
  ptrdiff_t first;
};

// For floats only, whose scale is one.
template <int kPixels, int kVectors>
DFFDM_INLINE void store_activated(Floats (&sums)[kPixels][kVectors], const Layer& layer, const Operands& operands,
                                  ptrdiff_t first, const PixelPointers& pointers, int at) {
  Floats results[kPixels * kVectors];
  DFFDM_UNROLL
  for (int i = 0; i < kPixels * kVectors; ++i)
    results[i] = sums[i / kVectors][i % kVectors] + load(layer.bias + first + i % kVectors * kLanes);
  if (operands.residual.data) {
    DFFDM_UNROLL
    for (int i = 0; i < kPixels * kVectors; ++i)
      results[i] += load(pointers.residual[at + i / kVectors] + 4 * (first + i % kVectors * kLanes));
  }
  activate<kVectors>(results, layer.activation, first);
  DFFDM_UNROLL
  for (int p = 0; p < kPixels; ++p) {
    char* const out = pointers.out[at + p] + 4 * first;
    DFFDM_UNROLL
    for (int v = 0; v < kVectors; ++v) store(out + v * sizeof(Floats), results[p * kVectors + v]);
  }
}

template <Epilogue kEpilogue, class Sum, int kPixels, int kVectors>
DFFDM_INLINE void store_tile(Sum (&sums)[kPixels][kVectors], EpilogueParameters parameters,
                             const PixelPointers& pointers, int at) {
  Floats scale[kVectors] = {}, bias[kVectors] = {};
  const Floats floor = splat(parameters.floor);
  if constexpr (kEpilogue != Epilogue::kSums) {
    DFFDM_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      scale[v] = load(parameters.scale + parameters.first + v * kLanes);
      bias[v] = load(parameters.bias + parameters.first + v * kLanes);
    }
  }
  DFFDM_UNROLL
  for (int p = 0; p < kPixels; ++p) {
    char* const out = pointers.out[at + p];
    const char* const residual = kEpilogue == Epilogue::kFloatsWithResidual ? pointers.residual[at + p] : nullptr;
    Floats results[kVectors];
    DFFDM_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const ptrdiff_t channel = parameters.first + v * kLanes;
      results[v] = __builtin_convertvector(sums[p][v], Floats);
      if constexpr (kEpilogue != Epilogue::kSums) results[v] = results[v] * scale[v] + bias[v];
      if constexpr (kEpilogue == Epilogue::kFloatsWithResidual) results[v] += load(residual + 4 * channel);
      if constexpr (kEpilogue == Epilogue::kSums)
        store(out + 4 * channel, results[v]);
      else if constexpr (kEpilogue != Epilogue::kBytes)
        store(out + 4 * channel, max(floor, results[v]));
    }
    if constexpr (kEpilogue == Epilogue::kBytes) {
      const Ints bytes = to_bytes(results, floor_bytes(parameters.floor));
      __builtin_memcpy(out + parameters.first, &bytes, kVectors * kLanes);
    }
  }
}

template <class Sum, int kPixels, int kVectors>
DFFDM_INLINE void store_tile(Sum (&sums)[kPixels][kVectors], Epilogue epilogue, EpilogueParameters parameters,
                             const PixelPointers& pointers, int at) {
  if (epilogue == Epilogue::kFloatsWithResidual)
    return store_tile<Epilogue::kFloatsWithResidual>(sums, parameters, pointers, at);
  if (epilogue == Epilogue::kBytes) return store_tile<Epilogue::kBytes>(sums, parameters, pointers, at);
  if (std::is_same_v<Sum, Ints> || epilogue == Epilogue::kFloats)
    return store_tile<Epilogue::kFloats>(sums, parameters, pointers, at);
  store_tile<Epilogue::kSums>(sums, parameters, pointers, at);
}

template <int kPixels, int kVectors>
DFFDM_INLINE void accumulate(Floats (&sums)[kPixels][kVectors], const char* const* in, ptrdiff_t offset, int words,
                             const char*& weights, Lookahead& ahead) {
  for (const ptrdiff_t end = offset + 4 * words; offset != end; offset += 4) {
    Floats panel[kVectors];
    DFFDM_UNROLL
    for (int v = 0; v < kVectors; ++v) panel[v] = load(weights + v * sizeof(Floats));
    weights += sizeof panel;
    for (int i = 0; i < fetches_per_word(kVectors); ++i) __builtin_prefetch(ahead.next += ahead.step, 0, 2);
    DFFDM_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      const Floats x = splat(load<float>(in[p] + offset));
      DFFDM_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[p][v] += x * panel[v];
    }
  }
}

template <int kPixels, int kVectors>
__attribute__((noinline)) void float_tile(const Layer& layer, const Operands& operands, const Panel& panel,
                                          const PixelPointers& pointers, int at, Lookahead& lookahead) {
  Floats sums[kPixels][kVectors];
  const char* in[kPixels];
  start_tile(sums, in, pointers, at);
  const char* weights = layer.weights + ptrdiff_t(panel.weights) * sizeof(Floats);
  Lookahead ahead = lookahead;
  ptrdiff_t row = 4 * panel.first_word;
  int run = 0, rows_left = layer.window.height;
  do {
    accumulate(sums, in, row + run * operands.in.pixel, panel.words, weights, ahead);
    if (++run == panel.runs) run = 0, row += operands.in.row, --rows_left;
  } while (rows_left);
  lookahead.next = ahead.next;
  const Epilogue epilogue = get_epilogue(layer, operands);
  if (epilogue == Epilogue::kActivated) return store_activated(sums, layer, operands, panel.first_output, pointers, at);
  store_tile(sums, epilogue, {layer.scale, layer.bias, layer.activation.floor, panel.first_output}, pointers, at);
}

template <int kVectors = kPanelVectors>
void float_panel(const Layer& layer, const Operands& operands, const Panel& panel, const PixelPointers& pointers,
                 int count) {
  if constexpr (kVectors > 1)
    if (panel.vectors < kVectors) return float_panel<kVectors - 1>(layer, operands, panel, pointers, count);
  constexpr int kPixels = tile_pixels(kVectors);
  const ptrdiff_t words = ptrdiff_t(layer.window.height) * panel.runs * panel.words;
  Lookahead ahead = lookahead_for(layer, panel, words, 1, count / kPixels * fetches_per_word(kVectors));
  int at = 0;
  for (; count - at > kShortTile; at += kPixels)
    float_tile<kPixels, kVectors>(layer, operands, panel, pointers, at, ahead);
  if (at < count) float_tile<kShortTile, kVectors>(layer, operands, panel, pointers, at, ahead);
}

template <auto kPanel>
void convolve(const Layer& layer, const Operands& operands, int begin, int end) {
  const Window window = layer.window;
  const auto [in, residual, out] = operands;
  PixelPointers pointers;
  for (int y = begin, x = 0, left = (end - begin) * out.width; left > 0; left -= kPixelsAtOnce) {
    const int count = std::min(left, kPixelsAtOnce);
    for (int i = 0, run; i < count; i += run) {
      run = std::min(count - i, out.width - x);
      fill_pointers(pointers.in + i, run, in.at(y * window.down - window.top, x * window.across - window.left),
                    window.across * in.pixel);
      fill_pointers(pointers.out + i, run, out.at(y, x), out.pixel);
      if (residual.data) fill_pointers(pointers.residual + i, run, residual.at(y, x), residual.pixel);
      if ((x += run) == out.width) x = 0, ++y;
    }
    std::fill_n(pointers.in + count, 8, pointers.in[count - 1]);
    std::fill_n(pointers.out + count, 8, pointers.out[count - 1]);
    if (residual.data) std::fill_n(pointers.residual + count, 8, pointers.residual[count - 1]);
    for (int i = 0; i < layer.panel_count; ++i) kPanel(layer, operands, layer.panels[i], pointers, count);
  }
}
