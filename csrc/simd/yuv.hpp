// From a row of YUV planes to whole pixels, and from those to RGB. Part of resample.hpp.

typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
typedef uint64_t Pairs __attribute__((vector_size(4 * kLanes)));  // of pixels

// As many values as fill a vector, each widened to one of its lanes.
template <class Vector, class Value>
DFFDM_INLINE Vector widened(const uint8_t* from) {
  constexpr int kFrom = sizeof(Value), kTo = sizeof(Vector{}[0]);
#if DFFDM_LANES == 16
  if constexpr (kTo == 4 && kFrom == 1) return (Vector)_mm512_maskz_cvtepu8_epi32(0xffff, load<__m128i>(from));
  if constexpr (kTo == 4 && kFrom == 2) return (Vector)_mm512_maskz_cvtepu16_epi32(0xffff, load<__m256i>(from));
  if constexpr (kFrom == 1) return (Vector)_mm512_maskz_cvtepu8_epi64(0xff, load<__m128i>(from));
  return (Vector)_mm512_maskz_cvtepu16_epi64(0xff, load<__m128i>(from));
#elif DFFDM_LANES == 8
  const __m128i values = load<__m128i>(from);
  if constexpr (kTo == 4) return (Vector)(kFrom == 1 ? _mm256_cvtepu8_epi32(values) : _mm256_cvtepu16_epi32(values));
  return (Vector)(kFrom == 1 ? _mm256_cvtepu8_epi64(values) : _mm256_cvtepu16_epi64(values));
#elif defined(__aarch64__)
  uint8x16_t order;
  DFFDM_UNROLL
  for (int i = 0; i < 16; ++i) order[i] = i % kTo < kFrom ? i / kTo * kFrom + i % kTo : 255;
  return (Vector)vqtbl1q_u8(vld1q_u8(from), order);
#elif defined(__x86_64__)
  __m128i values = load<__m128i>(from);
  if (kFrom == 1) values = _mm_unpacklo_epi8(values, __m128i{});
  values = _mm_unpacklo_epi16(values, __m128i{});
  return (Vector)(kTo == 8 ? _mm_unpacklo_epi32(values, __m128i{}) : values);
#else
  Vector lanes;
  for (int i = 0; i < 4 * kLanes / kTo; ++i) lanes[i] = load<Value>(from + i * kFrom);
  return lanes;
#endif
}

// `Colours` has a lane for each color sample: Pairs where two pixels share one, and otherwise Words.
template <Packing kPacking, class Colours>
void join_as(const YuvRow& argument, uint8_t* out, const NextRows& next_rows) {
  constexpr bool kShared = sizeof(Colours{}[0]) == 8;
  const YuvRow row = argument;
  NextRows ahead = next_rows;
  ptrdiff_t due = ahead.fetched += ahead.length / 128 * 64;
  const ptrdiff_t pace = (ahead.length / 2 + 128) * kLanes / (row.pixels + kLanes - 1);
  const int luma_shift = 8 * row.chroma_first, colour_shift = 8 - luma_shift;
  for (ptrdiff_t x = 0; x < row.pixels; x += kLanes) {
    ahead.fetch_up_to(due += pace);
    const ptrdiff_t sample = x >> kShared;
    Words luma;
    Colours colors;
    if constexpr (kPacking == Packing::kPacked) {
      const Words both = widened<Words, uint16_t>(row.first + 2 * x);
      const Pairs apart = (Pairs)(both >> colour_shift & 255);
      luma = both >> luma_shift & 255, colors = (apart << 8 | apart >> 16) & 0xffff00;
    } else {
      luma = widened<Words, uint8_t>(row.first + x);
      if constexpr (kPacking == Packing::kSemiPlanar)
        colors = widened<Colours, uint16_t>(row.second + 2 * sample) << 8;
      else
        colors = widened<Colours, uint8_t>(row.second + sample) << 8 | widened<Colours, uint8_t>(row.third + sample)
                                                                           << 16;
    }
    if constexpr (kShared) colors |= colors << 32;
    store(out + 4 * x, luma | (Words)colors);
  }
}

inline void join(const YuvRow& row, uint8_t* out, const NextRows& ahead) {
  if (row.packing == Packing::kPacked) return join_as<Packing::kPacked, Pairs>(row, out, ahead);
  if (row.packing == Packing::kPlanar)
    return (row.chroma_shift_x ? join_as<Packing::kPlanar, Pairs> : join_as<Packing::kPlanar, Words>)(row, out, ahead);
  (row.chroma_shift_x ? join_as<Packing::kSemiPlanar, Pairs> : join_as<Packing::kSemiPlanar, Words>)(row, out, ahead);
}

// A sum in fixed point, as a byte.
DFFDM_INLINE Ints level_of(Ints sum) {
  const Ints zero = {}, top = zero + 255, level = sum >> kMatrixBits, capped = level < top ? level : top;
  return capped > zero ? capped : zero;
}

inline void to_rgb(uint8_t* pixels, size_t count, const ColorMatrix& argument) {
  const ColorMatrix matrix = argument;
  for (size_t i = 0; i < count; i += kLanes, pixels += 4 * kLanes) {
    const Ints yuv = load<Ints>(pixels), u = (yuv >> 8 & 255) - 128, v = (yuv >> 16 & 255) - 128;
    const Ints luma = ((yuv & 255) - matrix.black) * matrix.gain + (1 << (kMatrixBits - 1));
    const Ints green = luma + u * matrix.u_to_green + v * matrix.v_to_green;
    store(pixels,
          level_of(luma + v * matrix.v_to_red) | level_of(green) << 8 | level_of(luma + u * matrix.u_to_blue) << 16);
  }
}
