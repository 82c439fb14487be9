// Direct convolution in bytes. A panel's words come in groups of four, two and one, each at its own offset in the
// window.

constexpr int kWordsPerFetch = kLanes == 16 ? 1 : 4;  // of the next panel's weights

// A tile's sums, and with kSumsInShorts its group's products too, fill the registers.
constexpr int byte_tile_pixels(int vectors) {
  const int spare = kRegisters - vectors - 2;
  if (kSumsInShorts) return std::min<int>(6, spare / (vectors * (1 + sizeof(Products) / sizeof(Ints))));
  if (kMultipliesByLane) return std::min(8, (spare - 2) / (vectors + 1));
  return std::min(8, (kRegisters == 32 ? 24 : DFFDM_BYTE_DOT ? 12 : 8) / vectors);
}

template <int kWords, int kPixels, int kVectors>
DFFDM_INLINE void add_group(Ints (&sums)[kPixels][kVectors], const char* const* in, const ptrdiff_t* offsets,
                            const char*& weights, Lookahead& ahead) {
  Products products[kPixels][kVectors];
  DFFDM_UNROLL
  for (int word = 0; word < kWords; ++word) {
    Ints panel[kVectors];
    DFFDM_UNROLL
    for (int v = 0; v < kVectors; ++v, weights += sizeof(Ints)) keep_in_register(panel[v] = load<Ints>(weights));
    if (kVectors > 1 && word % kWordsPerFetch == 0) __builtin_prefetch(ahead.next += ahead.step, 0, 2);
    DFFDM_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      const Ints x = kSumsInShorts ? load_word(in[p] + offsets[word], 0) : load_word(in[p] + offsets[0], word);
      DFFDM_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (kSumsInShorts) {
          products[p][v] = word ? add_products(products[p][v], x, panel[v]) : products_of(x, panel[v]);
          if (word == kWords - 1) keep_in_register(sums[p][v] = add_widened(sums[p][v], products[p][v]));
        } else {
          keep_in_register(sums[p][v] = multiply_add_word(sums[p][v], x, word, panel[v]));
        }
      }
    }
  }
}

// The tiles that start from the pixel `at` and before `end`. Gives the pixel after them.
template <int kPixels, int kVectors>
__attribute__((noinline)) int byte_tiles(const Layer& layer, const Operands& operands, const Panel& panel,
                                         const PixelPointers& pointers, int at, int end, Lookahead& lookahead) {
  const ptrdiff_t* const first = layer.word_offsets + panel.first_word;
  const ptrdiff_t *const pairs = first + 4 * panel.quads, *const singles = pairs + 2 * panel.pairs;
  const ptrdiff_t* const last = first + panel.words;
  const char* const first_weights = layer.weights + ptrdiff_t(panel.weights) * sizeof(Ints);
  const Epilogue epilogue = get_epilogue(layer, operands);
  const EpilogueParameters parameters = {layer.scale, layer.bias, layer.activation.floor, panel.first_output};
  Lookahead ahead = lookahead;
  for (; at < end; at += kPixels) {
    Ints sums[kPixels][kVectors];
    const char* in[kPixels];
    start_tile(sums, in, pointers, at);
    const char* weights = first_weights;
    const ptrdiff_t* offsets = first;
    for (; offsets != pairs; offsets += 4) add_group<4>(sums, in, offsets, weights, ahead);
    for (; offsets != singles; offsets += 2) add_group<2>(sums, in, offsets, weights, ahead);
    for (; offsets != last; ++offsets) add_group<1>(sums, in, offsets, weights, ahead);
    store_tile(sums, epilogue, parameters, pointers, at);
  }
  lookahead = ahead;
  return at;
}

template <int kVectors = kPanelVectors>
void byte_panel(const Layer& layer, const Operands& operands, const Panel& panel, const PixelPointers& pointers,
                int count) {
  if constexpr (kVectors > 1)
    if (panel.vectors < kVectors) return byte_panel<kVectors - 1>(layer, operands, panel, pointers, count);
  constexpr int kPixels = byte_tile_pixels(kVectors), kShort = kPixels > kShortTile ? kShortTile : 1;
  Lookahead ahead = lookahead_for(layer, panel, panel.words, kWordsPerFetch, count / kPixels);
  const int at = byte_tiles<kPixels, kVectors>(layer, operands, panel, pointers, 0, count - kShort, ahead);
  if (at < count) byte_tiles<kShort, kVectors>(layer, operands, panel, pointers, at, count, ahead);
}
