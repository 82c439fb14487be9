// The two passes of resizing an image, in fixed point. A body for each_isa.hpp.

#include "simd/bytes.hpp"

typedef uint16_t Shorts __attribute__((vector_size(4 * kLanes)));

// Even and odd bytes are summed apart, which widens them with no shuffle. A kCount of 0 takes any count.
template <int kCount>
void blend_vectors(const RowTap* argument, int count, uint8_t* out, const NextRows& next_rows) {
  NextRows ahead = next_rows;
  const ptrdiff_t length = ahead.length;
  RowTap copies[kCount + 1];  // which the stores below cannot alias
  std::copy_n(argument, kCount, copies);
  const RowTap* const taps = kCount ? copies : argument;
  for (ptrdiff_t next = 0; next < length; next += sizeof(Shorts)) {
    const ptrdiff_t i = std::min<ptrdiff_t>(next, length - sizeof(Shorts));  // the last vector overlaps
    ahead.fetch_up_to(next / 2);
    Shorts even = Shorts{} + 128, odd = even;
    for (int t = 0; t < (kCount ? kCount : count); ++t) {
      if (!kCount) __builtin_prefetch(taps[t].row + i + 768);  // too many rows to fetch a whole turn ahead
      const Shorts bytes = load<Shorts>(taps[t].row + i);
      even += (bytes & 255) * uint16_t(taps[t].weight);
      odd += (bytes >> 8) * uint16_t(taps[t].weight);
    }
    store(out + i, (even >> 8) | (odd & 0xff00));
  }
}

// Each byte's mean, rounded up.
DFFDM_INLINE Shorts average(Shorts a, Shorts b) {
#if DFFDM_LANES == 16
  return (Shorts)_mm512_avg_epu8((__m512i)a, (__m512i)b);
#elif DFFDM_LANES == 8
  return (Shorts)_mm256_avg_epu8((__m256i)a, (__m256i)b);
#else
  return (a | b) - ((a ^ b) >> 1 & 0x7f7f);
#endif
}

// Four rows of equal weight, as a camera frame has. The last mean is rounded down, so that there is no bias.
DFFDM_INLINE void average_rows(const RowTap* taps, uint8_t* out, NextRows ahead) {
  const ptrdiff_t length = ahead.length;
  const uint8_t* const rows[] = {taps[0].row, taps[1].row, taps[2].row, taps[3].row};
  if (length < ptrdiff_t(sizeof(Shorts))) {
    for (ptrdiff_t i = 0; i < length; ++i)
      out[i] = ((rows[0][i] + rows[1][i] + 1) / 2 + (rows[2][i] + rows[3][i] + 1) / 2) / 2;
    return;
  }
  for (ptrdiff_t next = 0; next < length; next += sizeof(Shorts)) {
    const ptrdiff_t i = std::min<ptrdiff_t>(next, length - sizeof(Shorts));
    ahead.fetch_up_to(next / 2);
    const Shorts upper = average(load<Shorts>(rows[0] + i), load<Shorts>(rows[1] + i));
    const Shorts lower = average(load<Shorts>(rows[2] + i), load<Shorts>(rows[3] + i));
    store(out + i, ~average(~upper, ~lower));
  }
}

inline void blend_rows(const RowTap* taps, int count, uint8_t* out, const NextRows& ahead) {
  const ptrdiff_t length = ahead.length;
  if (count == 4 && taps[0].weight == 64 && taps[1].weight == 64 && taps[2].weight == 64)
    return average_rows(taps, out, ahead);
  if (length >= ptrdiff_t(sizeof(Shorts))) {
    constexpr decltype(&blend_vectors<0>) kUnrolled[] = {blend_vectors<0>, blend_vectors<1>, blend_vectors<2>,
                                                         blend_vectors<3>, blend_vectors<4>};
    return kUnrolled[count <= 4 ? count : 0](taps, count, out, ahead);
  }
  for (ptrdiff_t i = 0; i < length; ++i) {
    int total = 128;
    for (int t = 0; t < count; ++t) total += taps[t].row[i] * taps[t].weight;
    out[i] = total >> 8;
  }
}

// One quad for each output pixel that a vector holds, with its bytes in `order`.
DFFDM_INLINE Ints load_quads(const uint8_t* start, ptrdiff_t pixel, const int* firsts, Ints order) {
  const uint8_t* const from = start + firsts[0] * pixel;
#if DFFDM_LANES == 16
  __m512i quads = _mm512_castsi128_si512(load<__m128i>(from));
  quads = _mm512_mask_broadcast_i32x4(quads, 0x00f0, load<__m128i>(start + firsts[1] * pixel));
  quads = _mm512_mask_broadcast_i32x4(quads, 0x0f00, load<__m128i>(start + firsts[2] * pixel));
  quads = _mm512_mask_broadcast_i32x4(quads, 0xf000, load<__m128i>(start + firsts[3] * pixel));
  return (Ints)_mm512_shuffle_epi8(quads, (__m512i)order);
#elif DFFDM_LANES == 8
  return (Ints)_mm256_shuffle_epi8(_mm256_set_m128i(load<__m128i>(start + firsts[1] * pixel), load<__m128i>(from)),
                                   (__m256i)order);
#elif defined(__aarch64__)
  return (Ints)vqtbl1q_u8(vld1q_u8(from), (uint8x16_t)order);
#else
  const auto at = [from](uint32_t index) { return uint32_t(from[index & 255]); };
  Ints quad = {};
  DFFDM_UNROLL
  for (int c = 0; c < 3; ++c)
    quad[c] = at(order[c]) | at(order[c] >> 8) << 8 | at(order[c] >> 16) << 16 | at(order[c] >> 24) << 24;
  return quad;
#endif
}

// A kQuads of 0 takes any number.
template <int kQuads>
void blend_quads(const QuadLayout& row, const ColumnTaps& argument, uint8_t* rgbx, const NextRows& next_rows) {
  ColumnTaps taps = argument;
  NextRows ahead = next_rows;
  constexpr int kPixels = kLanes / 4;
  constexpr int32_t kFlip = kByteZero ? 0 : 0x80808080;  // where the byte product is signed
  const int quads = kQuads ? kQuads : taps.quads;
  const uint8_t* const start = row.start;
  const ptrdiff_t pixel = row.pixel;
  ptrdiff_t due = ahead.fetched += ahead.length / 128 * 64;
  const ptrdiff_t pace = (ahead.length / 2 + 128) * 4 / (taps.outputs + 3);
  Ints order;
  for (int lane = 0; lane < kLanes; ++lane) order[lane] = load<int32_t>(row.order + lane % 4 * 4);
  for (int x = 0; x < taps.outputs; x += 4, taps.firsts += 4 * quads, taps.weights += 64 * quads, rgbx += 16) {
    ahead.fetch_up_to(due += pace);
    Floats means[4 / kPixels];
    DFFDM_UNROLL
    for (int i = 0; i < 4; i += kPixels) {
      Ints sums = {};
      for (int q = 0; q < quads; ++q)
        sums = multiply_add(sums, load_quads(start, pixel, taps.firsts + 4 * q + i, order) ^ kFlip,
                            load<Ints>(taps.weights + 16 * (4 * q + i)));
      means[i / kPixels] = __builtin_convertvector(sums, Floats) * (1.0f / kColumnWhole);
    }
    const Ints bytes = to_bytes(means, Ints{} + kFlip) ^ kFlip;
    __builtin_memcpy(rgbx, &bytes, 16);
  }
}

inline void blend_columns(const QuadLayout& row, const ColumnTaps& taps, uint8_t* rgbx, const NextRows& ahead) {
  (taps.quads == 1 ? blend_quads<1> : taps.quads == 2 ? blend_quads<2> : blend_quads<0>)(row, taps, rgbx, ahead);
}

#include "simd/yuv.hpp"

constexpr ImageKernels kKernels = {blend_rows, blend_columns, join, to_rgb};
