// Quantised values: the only place where the engine's instruction sets differ by more than width.

#if defined(__x86_64__)
constexpr int kByteZero = 128;
#else
constexpr int kByteZero = 0;
#endif

// Without a dot-product instruction, the products of a few words are summed in 16 bits: see engine/words.hpp.
#if defined(__aarch64__) && !DFFDM_BYTE_DOT
constexpr bool kSumsInShorts = true;
struct Products {
  int16x8_t low, high;
};
DFFDM_INLINE Products products_of(Ints x, Ints weights) {
  const int8x16_t a = (int8x16_t)x, b = (int8x16_t)weights;
  return {vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)};
}
DFFDM_INLINE Products add_products(Products sum, Ints x, Ints weights) {
  const int8x16_t a = (int8x16_t)x, b = (int8x16_t)weights;
  return {vmlal_s8(sum.low, vget_low_s8(a), vget_low_s8(b)), vmlal_high_s8(sum.high, a, b)};
}
DFFDM_INLINE Ints add_widened(Ints total, Products sum) {
  return (Ints)vpadalq_s16((int32x4_t)total, vpaddq_s16(sum.low, sum.high));
}
#else
constexpr bool kSumsInShorts = kLanes > 4 && !DFFDM_BYTE_DOT;
typedef int16_t Products __attribute__((vector_size(4 * kLanes)));
DFFDM_INLINE Products products_of([[maybe_unused]] Ints x, [[maybe_unused]] Ints weights) {
#if DFFDM_LANES == 16
  return (Products)_mm512_maddubs_epi16((__m512i)x, (__m512i)weights);
#elif DFFDM_LANES == 8
  return (Products)_mm256_maddubs_epi16((__m256i)x, (__m256i)weights);
#else
  __builtin_unreachable();
#endif
}
DFFDM_INLINE Products add_products(Products sum, Ints x, Ints weights) {
  keep_in_register(sum += products_of(x, weights));
  return sum;
}
DFFDM_INLINE Ints add_widened([[maybe_unused]] Ints total, [[maybe_unused]] Products sum) {
#if DFFDM_LANES == 16
  return total + (Ints)_mm512_madd_epi16((__m512i)sum, _mm512_set1_epi16(1));
#elif DFFDM_LANES == 8
  return total + (Ints)_mm256_madd_epi16((__m256i)sum, _mm256_set1_epi16(1));
#else
  __builtin_unreachable();
#endif
}
#endif

// Each lane of `total` gains the dot product of its four bytes in `x` and in `weights`.
DFFDM_INLINE Ints multiply_add(Ints total, Ints x, Ints weights) {
#if defined(__x86_64__) && DFFDM_BYTE_DOT
  // In assembly because GCC copies the accumulator before and after each use of the intrinsic.
#if DFFDM_LANES == 16
  asm("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(x), "v"(weights));
#else
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(total) : "x"(x), "x"(weights));
#endif
  return total;
#elif DFFDM_LANES > 4 || (defined(__aarch64__) && !DFFDM_BYTE_DOT)
  return add_widened(total, products_of(x, weights));
#elif defined(__x86_64__)
  const __m128i a = (__m128i)x, b = (__m128i)weights;
  const __m128i even = _mm_madd_epi16(a & _mm_set1_epi16(255), _mm_srai_epi16(_mm_slli_epi16(b, 8), 8));
  return total + (Ints)even + (Ints)_mm_madd_epi16(_mm_srli_epi16(a, 8), _mm_srai_epi16(b, 8));
#elif defined(__aarch64__) && DFFDM_BYTE_DOT
  asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(total) : "w"(x), "w"(weights));
  return total;
#else
  for (int shift = 0; shift < 32; shift += 8) total += (x << shift >> 24) * (weights << shift >> 24);
  return total;
#endif
}

// The `word` of four neighbours, for multiply_add_word. NEON's dot product picks its word out of a whole vector.
#if defined(__aarch64__) && DFFDM_BYTE_DOT
constexpr bool kMultipliesByLane = true;
DFFDM_INLINE Ints load_word(const char* words, int) { return load<Ints>(words); }
DFFDM_INLINE Ints multiply_add_word(Ints total, Ints x, int word, Ints weights) {
  if (word == 0) asm("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(total) : "w"(weights), "w"(x));
  if (word == 1) asm("sdot %0.4s, %1.16b, %2.4b[1]" : "+w"(total) : "w"(weights), "w"(x));
  if (word == 2) asm("sdot %0.4s, %1.16b, %2.4b[2]" : "+w"(total) : "w"(weights), "w"(x));
  if (word == 3) asm("sdot %0.4s, %1.16b, %2.4b[3]" : "+w"(total) : "w"(weights), "w"(x));
  return total;
}
#else
constexpr bool kMultipliesByLane = false;
DFFDM_INLINE Ints load_word(const char* words, int word) { return load<int32_t>(words + 4 * word) - Ints{}; }
DFFDM_INLINE Ints multiply_add_word(Ints total, Ints x, int, Ints weights) { return multiply_add(total, x, weights); }
#endif

DFFDM_INLINE Ints floor_bytes(float floor) { return int32_t((int(floor) & 255) * 0x01010101u) - Ints{}; }

// Up to four vectors as bytes, end to end: rounded, no lower than `floor`, and saturating at the top of a byte's range.
template <int kCount>
DFFDM_INLINE Ints to_bytes(const Floats (&v)[kCount], Ints floor) {
  const Floats a = v[0], b = v[1 % kCount], c = v[2 % kCount], d = v[3 % kCount];
#if DFFDM_LANES == 16
  const __m512i low = _mm512_packs_epi32(_mm512_maskz_cvtps_epi32(0xffff, a), _mm512_maskz_cvtps_epi32(0xffff, b));
  const __m512i high = _mm512_packs_epi32(_mm512_maskz_cvtps_epi32(0xffff, c), _mm512_maskz_cvtps_epi32(0xffff, d));
  const Ints order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  const __m512i bytes = _mm512_max_epu8(_mm512_packus_epi16(low, high), (__m512i)floor);
  return (Ints)_mm512_maskz_permutexvar_epi32(0xffff, (__m512i)order, bytes);
#elif DFFDM_LANES == 8
  const __m256i low = _mm256_packs_epi32(_mm256_cvtps_epi32(a), _mm256_cvtps_epi32(b));
  const __m256i high = _mm256_packs_epi32(_mm256_cvtps_epi32(c), _mm256_cvtps_epi32(d));
  const __m256i bytes = _mm256_max_epu8(_mm256_packus_epi16(low, high), (__m256i)floor);
  return (Ints)_mm256_permutevar8x32_epi32(bytes, (__m256i)Ints{0, 4, 1, 5, 2, 6, 3, 7});
#elif defined(__x86_64__)
  const __m128i low = _mm_packs_epi32(_mm_cvtps_epi32(a), _mm_cvtps_epi32(b));
  const __m128i high = _mm_packs_epi32(_mm_cvtps_epi32(c), _mm_cvtps_epi32(d));
  return (Ints)_mm_max_epu8(_mm_packus_epi16(low, high), (__m128i)floor);
#elif defined(__aarch64__)
  const int16x8_t low = vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(a)), vcvtnq_s32_f32(b));
  const int16x8_t high = vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(c)), vcvtnq_s32_f32(d));
  return (Ints)vmaxq_s8(vqmovn_high_s16(vqmovn_s16(low), high), (int8x16_t)floor);
#else
  int8_t bytes[4 * kLanes];
  for (int i = 0; i < 4 * kLanes; ++i)
    bytes[i] = std::lrint(std::clamp<float>(v[i / kLanes % kCount][i % kLanes], int8_t(floor[0]), 127));
  return load<Ints>(bytes);
#endif
}

// Leaves out every fourth byte.
DFFDM_INLINE Ints as_triples(Ints pixels) {
  [[maybe_unused]] constexpr int32_t a = 0x04020100, b = 0x09080605, c = 0x0e0d0c0a;
#if DFFDM_LANES == 16
  const Ints within = {a, b, c, 0, a, b, c, 0, a, b, c, 0, a, b, c, 0},
             across = {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14};
  return (Ints)_mm512_maskz_permutexvar_epi32(0xffff, (__m512i)across,
                                              _mm512_shuffle_epi8((__m512i)pixels, (__m512i)within));
#elif DFFDM_LANES == 8
  const Ints within = {a, b, c, 0, a, b, c, 0}, across = {0, 1, 2, 4, 5, 6};
  return (Ints)_mm256_permutevar8x32_epi32(_mm256_shuffle_epi8((__m256i)pixels, (__m256i)within), (__m256i)across);
#elif defined(__aarch64__)
  return (Ints)vqtbl1q_u8((uint8x16_t)pixels, (uint8x16_t)Ints{a, b, c, 0});
#else
  const auto part = [&](int i) {
    return (uint32_t(pixels[i]) & 0xffffff) >> 8 * i | uint32_t(pixels[i + 1]) << 8 * (3 - i);
  };
  return Ints{int(part(0)), int(part(1)), int(part(2))};
#endif
}

// One unsigned byte for each lane.
DFFDM_INLINE Floats load_bytes(const uint8_t* from) {
#if DFFDM_LANES == 16
  const Ints whole = (Ints)_mm512_maskz_cvtepu8_epi32(0xffff, load<__m128i>(from));
#elif DFFDM_LANES == 8
  const Ints whole = (Ints)_mm256_cvtepu8_epi32(__m128i{load<long long>(from), 0});
#elif defined(__aarch64__)
  const Ints whole = (Ints)vqtbl1q_u8((uint8x16_t)Ints{load<int32_t>(from)}, (uint8x16_t)Ints{-256, -255, -254, -253});
#else
  const Ints whole = {from[0], from[1], from[2], from[3]};
#endif
  return __builtin_convertvector(whole, Floats);
}
