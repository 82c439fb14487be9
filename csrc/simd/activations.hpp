// Activations, applied to a kernel's results while they are still in registers.

// To about two units in the last place. It stays finite and normal.
DFFDM_INLINE Floats exponential(Floats x) {
  x = min(splat(88), max(splat(-87), x));
  const Floats shifted = x * 1.44269504f + 0x1.8p23f;  // which rounds, and leaves the power of two in the low bits
  const Floats whole = shifted - 0x1.8p23f, rest = x - whole * 0.693359375f + whole * 2.12194440e-4f;
  Floats series = splat(1 / 720.f);
  for (const float term : {1 / 120.f, 1 / 24.f, 1 / 6.f, 0.5f, 1.f, 1.f}) series = series * rest + term;
  return series * (Floats)((((Ints)shifted + 127) & 0xff) << 23);
}

// Apart from the kernels, which would otherwise each hold a copy for every register.
__attribute__((noinline)) inline void apply_sigmoid(Floats* values, int count, bool swish) {
  for (int i = 0; i < count; ++i) values[i] = (swish ? values[i] : splat(1)) / (1.0f + exponential(-values[i]));
}

// `v` has pixels of kVectors vectors each, from `channel` on.
template <int kVectors = 1, int kCount>
DFFDM_INLINE void activate(Floats (&v)[kCount], const Activation& activation, ptrdiff_t channel) {
  if (activation.curve == Curve::kFloor) {
    const Floats floor = splat(activation.floor);
    DFFDM_UNROLL
    for (int i = 0; i < kCount; ++i) v[i] = max(floor, v[i]);
  } else if (activation.curve == Curve::kPRelu) {
    DFFDM_UNROLL
    for (int i = 0; i < kCount; ++i)
      v[i] = v[i] < 0 ? v[i] * load(activation.slopes + channel + i % kVectors * kLanes) : v[i];
  } else if (activation.curve == Curve::kClip) {
    const Floats floor = splat(activation.floor), ceiling = splat(activation.ceiling);
    DFFDM_UNROLL
    for (int i = 0; i < kCount; ++i) v[i] = min(ceiling, max(floor, v[i]));
  } else if (activation.curve == Curve::kHardSwish) {
    DFFDM_UNROLL
    for (int i = 0; i < kCount; ++i) v[i] *= min(splat(1), max(splat(0), v[i] * (1 / 6.f) + 0.5f));
  } else {
    Floats spilled[kCount];
    DFFDM_UNROLL
    for (int i = 0; i < kCount; ++i) spilled[i] = v[i];
    apply_sigmoid(spilled, kCount, activation.curve == Curve::kSwish);
    DFFDM_UNROLL
    for (int i = 0; i < kCount; ++i) v[i] = spilled[i];
  }
}
