// What HOG and SIFT share. Included by their bodies.

DFFDM_INLINE Floats abs(Floats v) { return (Floats)((Ints)v & 0x7fffffff); }

DFFDM_INLINE Floats sqrt(Floats v) {
  for (int lane = 0; lane < kLanes; ++lane) v[lane] = __builtin_sqrtf(v[lane]);  // compilers make one instruction of it
  return v;
}

// Reads the first `count` lanes only, because a NumPy array has no spare bytes at its end.
DFFDM_INLINE Floats load_some(const float* from, std::ptrdiff_t count) {
  if (count >= kLanes) return load(from);
  Floats v = {};
  __builtin_memcpy(&v, from, count * sizeof(float));
  return v;
}

struct Gradient {
  Floats x, y;
  DFFDM_INLINE Floats square() const { return x * x + y * y; }
};

// Central differences, not halved, at up to kLanes pixels that all have four neighbours.
DFFDM_INLINE Gradient gradient(const float* at, std::ptrdiff_t width, std::ptrdiff_t count) {
  return {load_some(at + 1, count) - load_some(at - 1, count),
          load_some(at + width, count) - load_some(at - width, count)};
}
