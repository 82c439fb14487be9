// Bilinear sampling along a line, in fixed point. A body for each_isa.hpp.

constexpr int kPairs = kLanes / 2;
typedef uint64_t Pairs __attribute__((vector_size(4 * kLanes)));  // each lane is a pixel and its right neighbour
typedef uint16_t Shorts __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Blended __attribute__((vector_size(2 * kLanes)));

template <size_t... kLane>
DFFDM_INLINE Pairs load_pairs(const uint8_t* first, const int32_t* offsets, std::index_sequence<kLane...>) {
  return Pairs{load<uint64_t>(first + offsets[kLane])...};
}

// Weights are 256ths. Even and odd bytes are blended apart, which widens them with no shuffle.
DFFDM_INLINE Blended bilinear(Pairs upper, Pairs lower, Pairs across, Pairs down) {
  across |= across << 16, down |= down << 16;
  const Shorts sideways = (Shorts)(across << 32 | (0x01000100 - across)), below = (Shorts)(down << 32 | down);
  Shorts halves[2] = {(Shorts)upper & 255, (Shorts)upper >> 8};
  const Shorts lower_halves[2] = {(Shorts)lower & 255, (Shorts)lower >> 8};
  DFFDM_UNROLL
  for (int i = 0; i < 2; ++i) {
    const Shorts weighed = ((halves[i] * (256 - below) + lower_halves[i] * below + 128) >> 8) * sideways;
    halves[i] = weighed + (Shorts)((Pairs)weighed >> 32) + 128;
  }
  return __builtin_convertvector((Pairs)(halves[0] >> 8 | (halves[1] & 0xff00)), Blended);
}

// Writes whole vectors; the lanes past `count` repeat the last pixel. `offsets` is scratch for as many.
inline void sample_line(const uint8_t* source, int stride, const Line& line, int count, int32_t* offsets, uint8_t* to) {
  const auto [x, y, step_x, step_y] = line;
  for (int i = 0; i < count; ++i) offsets[i] = ((y + i * step_y) >> 16) * stride + ((x + i * step_x) >> 16) * 4;
  std::fill_n(offsets + count, kPairs, offsets[count - 1]);
  Pairs xs, ys;
  for (int lane = 0; lane < kPairs; ++lane) xs[lane] = x + lane * step_x, ys[lane] = y + lane * step_y;
  const uint64_t leap_x = kPairs * step_x, leap_y = kPairs * step_y;
  constexpr auto kEach = std::make_index_sequence<kPairs>();
  for (int i = 0; i < count; i += kPairs, xs += leap_x, ys += leap_y)
    store(to + 4 * i, bilinear(load_pairs(source, offsets + i, kEach), load_pairs(source + stride, offsets + i, kEach),
                               xs >> 8 & 255, ys >> 8 & 255));
}
