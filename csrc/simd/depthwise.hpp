// Depthwise convolution. Weights lie as channel vector, window row, window column.

// One output row of one channel vector. Window rows above or below the image are left out.
struct DepthwiseRow {
  const char* in;
  const float* weights;
  const char* residual;
  char* out;
  ptrdiff_t in_pixel, in_row, out_pixel;
  int rows, columns, across;
  const Activation& activation;
  int channel;
  Floats bias;
  Ints floor_bytes;
};

// Neighbouring outputs share their inputs, so each input is loaded once. A kSize of 0 takes any window.
template <int kSize, int kStride, int kPixels, bool kToBytes>
DFFDM_INLINE void depthwise_tile(const DepthwiseRow& row, int x) {
  Floats sums[kPixels];
  DFFDM_UNROLL
  for (int p = 0; p < kPixels; ++p) sums[p] = row.bias;
  const char* in = row.in + x * row.across * row.in_pixel;
  const float* weights = row.weights;
  for (int r = row.rows; r > 0; --r, in += row.in_row, weights += row.columns * kLanes) {
    if constexpr (kSize == 0) {
      for (int k = 0; k < row.columns; ++k) {
        DFFDM_UNROLL
        for (int p = 0; p < kPixels; ++p)
          sums[p] += load(in + (p * row.across + k) * row.in_pixel) * load(weights + k * kLanes);
      }
    } else {
      Floats taps[kSize];
      DFFDM_UNROLL
      for (int k = 0; k < kSize; ++k) taps[k] = load(weights + k * kLanes);
      const char* pixel = in;
      DFFDM_UNROLL
      for (int i = 0; i < (kPixels - 1) * kStride + kSize; ++i, pixel += row.in_pixel) {
        Floats value = load(pixel);
        keep_in_register(value);
        DFFDM_UNROLL
        for (int p = 0; p < kPixels; ++p)
          if (const int k = i - p * kStride; k >= 0 && k < kSize) sums[p] += value * taps[k];
      }
    }
  }
  char* out = row.out + x * row.out_pixel;
  if constexpr (kToBytes) {
    DFFDM_UNROLL
    for (int first = 0; first < kPixels; first += 4) {
      const Floats four[] = {sums[first], sums[(first + 1) % kPixels], sums[(first + 2) % kPixels],
                             sums[(first + 3) % kPixels]};
      const Ints bytes =
          kPixels - first > 2 ? to_bytes(four, row.floor_bytes) : to_bytes({four[0], four[1]}, row.floor_bytes);
      DFFDM_UNROLL
      for (int p = 0; p < 4; ++p, out += row.out_pixel)
        if (first + p < kPixels) __builtin_memcpy(out, reinterpret_cast<const char*>(&bytes) + p * kLanes, kLanes);
    }
  } else {
    if (row.residual) {
      DFFDM_UNROLL
      for (int p = 0; p < kPixels; ++p) sums[p] += load(row.residual + (x + p) * row.out_pixel);
    }
    activate(sums, row.activation, row.channel);
    DFFDM_UNROLL
    for (int p = 0; p < kPixels; ++p, out += row.out_pixel) store(out, sums[p]);
  }
}

template <int kSize, int kStride, bool kToBytes>
void depthwise_rows(const Layer& layer, const Operands& operands, int begin, int end) {
  const Window window = layer.window;
  const auto [in, residual, out] = operands;
  const Activation activation = layer.activation;
  const Ints least = kToBytes ? floor_bytes(activation.floor) : Ints{};
  const int channels = in.pixel / 4;
  for (int y = begin; y < end; ++y) {
    const int top = y * window.down - window.top;
    const int first = std::max(-top, 0), rows = std::min(window.height, in.height - top) - first;
    for (int channel = 0; channel < channels; channel += kLanes) {
      const DepthwiseRow row = {
          in.at(top + first, -window.left) + 4 * channel,
          reinterpret_cast<const float*>(layer.weights) + (channel * window.height + first * kLanes) * window.width,
          residual.data ? residual.at(y, 0) + 4 * channel : nullptr,
          out.at(y, 0) + (kToBytes ? 1 : 4) * channel,
          in.pixel,
          in.row,
          out.pixel,
          rows,
          kSize ? kSize : window.width,
          kSize ? kStride : window.across,
          activation,
          channel,
          load(layer.bias + channel),
          least};
      int x = 0;
      for (; x + 12 <= out.width; x += 12) depthwise_tile<kSize, kStride, 12, kToBytes>(row, x);
      if (x + 6 <= out.width) depthwise_tile<kSize, kStride, 6, kToBytes>(row, x), x += 6;
      if (x + 3 <= out.width) depthwise_tile<kSize, kStride, 3, kToBytes>(row, x), x += 3;
      if (x + 2 == out.width) depthwise_tile<kSize, kStride, 2, kToBytes>(row, x);
      if (x + 1 == out.width) depthwise_tile<kSize, kStride, 1, kToBytes>(row, x);
    }
  }
}

template <bool kToBytes>
Kernel depthwise_for(const Window& window) {
  if (window.width == 3 && window.across == 1) return depthwise_rows<3, 1, kToBytes>;
  if (window.width == 3 && window.across == 2) return depthwise_rows<3, 2, kToBytes>;
  if (window.width == 5 && window.across == 1) return depthwise_rows<5, 1, kToBytes>;
  if (window.width == 5 && window.across == 2) return depthwise_rows<5, 2, kToBytes>;
  return depthwise_rows<0, 0, kToBytes>;
}

inline void depthwise(const Layer& layer, const Operands& operands, int begin, int end) {
  (layer.to_bytes ? depthwise_for<true>(layer.window) : depthwise_for<false>(layer.window))(layer, operands, begin,
                                                                                            end);
}
