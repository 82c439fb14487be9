// The vector type of one instruction set and the few operations on it. Included by each_isa.hpp.

constexpr int kLanes = DFFDM_LANES;
#if DFFDM_LANES == 16 || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));

// Loads and stores need no alignment.
template <class Vector = Floats>
DFFDM_INLINE Vector load(const void* from) {
  Vector v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

template <class Vector>
DFFDM_INLINE void store(void* to, Vector v) {
  __builtin_memcpy(to, &v, sizeof v);
}

DFFDM_INLINE Floats splat(float x) { return x - Floats{}; }

// If either is NaN, these give b on x86.
DFFDM_INLINE Floats max(Floats a, Floats b) {
#if DFFDM_LANES == 16
  return _mm512_maskz_max_ps(0xffff, a, b);
#elif DFFDM_LANES == 8
  return _mm256_max_ps(a, b);
#elif defined(__x86_64__)
  return _mm_max_ps(a, b);
#elif defined(__aarch64__)
  return vmaxnmq_f32(a, b);
#else
  return a > b ? a : b;
#endif
}

DFFDM_INLINE Floats min(Floats a, Floats b) {
#if DFFDM_LANES == 16
  return _mm512_maskz_min_ps(0xffff, a, b);
#elif DFFDM_LANES == 8
  return _mm256_min_ps(a, b);
#elif defined(__x86_64__)
  return _mm_min_ps(a, b);
#elif defined(__aarch64__)
  return vminnmq_f32(a, b);
#else
  return a < b ? a : b;
#endif
}

DFFDM_INLINE float sum(Floats v) {
  typedef float Four __attribute__((vector_size(16)));
  Four total = load<Four>(&v);
  DFFDM_UNROLL
  for (int i = 1; i < kLanes / 4; ++i) total += load<Four>(reinterpret_cast<const char*>(&v) + 16 * i);
  return (total[0] + total[2]) + (total[1] + total[3]);
}

// Stops the compiler from loading a value again for each use, or putting off its sum until the registers run out.
template <class Vector>
DFFDM_INLINE void keep_in_register([[maybe_unused]] Vector& v) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(v));
#endif
}
