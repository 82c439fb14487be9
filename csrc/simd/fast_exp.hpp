// The innermost loop of lrn.pyx. A body for each_isa.hpp.

// Schraudolph's trick reads a float's bits as its logarithm, and writes bits to get an exponential. That takes the
// curve between two powers of two for a straight line, which is up to 6% off; a cubic bends the line back.
DFFDM_INLINE Floats fast_log2(Floats x) {
  const Ints bits = (Ints)x;
  const Floats line = __builtin_convertvector(bits - (127 << 23), Floats) * 0x1p-23f;
  const Floats fraction = (Floats)((bits & 0x7fffff) | (127 << 23)) - 1.0f;
  return line + (fraction - fraction * fraction) * (0.42286f - 0.15639f * fraction);
}

DFFDM_INLINE Floats fast_exp2(Floats x) {
  const Ints line = __builtin_convertvector(min(splat(127), max(splat(-126), x)) * 0x1p23f, Ints) + (127 << 23);
  const Floats fraction = (Floats)((line & 0x7fffff) | (127 << 23)) - 1.0f;
  const Floats bend = (fraction - fraction * fraction) * (0.30411f + 0.07832f * fraction);
  return (Floats)(line - __builtin_convertvector(bend * 0x1p23f, Ints));
}

inline void square(const float* x, float* out, int count) {
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) store(out + i, load(x + i) * load(x + i));
  for (; i < count; ++i) out[i] = x[i] * x[i];
}

DFFDM_INLINE Floats gain(const float* squares, int size, float scale, float beta, float bias) {
  Floats total = load(squares);
  for (int i = 1; i < size; ++i) total += load(squares + i);
  return fast_exp2(fast_log2(total * scale + bias) * -beta);
}

// out[i] = x[i] * (bias + scale * sum(squares[i : i + size])) ** -beta. Reads up to a vector past the last square.
inline void damp(const float* x, const float* squares, float* out, int count, int size, float scale, float beta,
                 float bias) {
  int i = 0;
  if (size == 5)  // AlexNet's, unrolled
    for (; i + kLanes <= count; i += kLanes) store(out + i, load(x + i) * gain(squares + i, 5, scale, beta, bias));
  for (; i + kLanes <= count; i += kLanes) store(out + i, load(x + i) * gain(squares + i, size, scale, beta, bias));
  if (i == count) return;
  const Floats last = gain(squares + i, size, scale, beta, bias);
  for (int lane = 0; i + lane < count; ++lane) out[i + lane] = x[i + lane] * last[lane];
}
