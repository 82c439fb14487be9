// Winograd convolution, at the points of winograd.py: 0, 1, -1, 2, -2, 1/2, -1/2 as far as needed, and infinity.
// Opposite points share their even and odd terms. Weights lie as group, position in the patch, then the layer's panels.

template <int kSide>
DFFDM_INLINE void evaluate(const Floats (&d)[kSide], Floats (&v)[kSide]) {
  if constexpr (kSide == 4) {
    v[0] = d[2] - d[0], v[1] = d[2] + d[1], v[2] = d[2] - d[1], v[3] = d[3] - d[1];
  } else if constexpr (kSide == 6) {
    const Floats even1 = d[4] - 4.0f * d[2], odd1 = d[3] - 4.0f * d[1], even2 = d[4] - d[2], odd2 = d[3] - d[1];
    v[0] = 4.0f * d[0] - 5.0f * d[2] + d[4];
    v[1] = even1 + odd1, v[2] = even1 - odd1;
    v[3] = even2 + 2.0f * odd2, v[4] = even2 - 2.0f * odd2;
    v[5] = 4.0f * d[1] - 5.0f * d[3] + d[5];
  } else {
    const Floats even1 = d[6] + d[2] - 4.25f * d[4], odd1 = d[5] + d[1] - 4.25f * d[3];
    const Floats even2 = d[6] - 1.25f * d[4] + 0.25f * d[2], odd2 = d[5] - 1.25f * d[3] + 0.25f * d[1];
    const Floats even3 = d[6] - 5.0f * d[4] + 4.0f * d[2], odd3 = d[5] - 5.0f * d[3] + 4.0f * d[1];
    v[0] = d[6] - d[0] + 5.25f * (d[2] - d[4]);
    v[1] = even1 + odd1, v[2] = even1 - odd1;
    v[3] = even2 + 2.0f * odd2, v[4] = even2 - 2.0f * odd2;
    v[5] = even3 + 0.5f * odd3, v[6] = even3 - 0.5f * odd3;
    v[7] = d[7] - d[1] + 5.25f * (d[3] - d[5]);
  }
}

template <int kSide, int kTile>
DFFDM_INLINE void interpolate(const Floats (&m)[kSide], Floats (&y)[kTile]) {
  DFFDM_UNROLL
  for (int k = 0; k < kTile; ++k) {
    const float power = 1 << k;
    y[k] = k % 2 ? m[1] - m[2] : m[1] + m[2];
    if constexpr (kSide >= 6) y[k] += power * (k % 2 ? m[3] - m[4] : m[3] + m[4]);
    if constexpr (kSide == 8) y[k] += (1 / power) * (k % 2 ? m[5] - m[6] : m[5] + m[6]);
  }
  y[0] += m[0];
  y[kTile - 1] += m[kSide - 1];
}

template <int kSide, bool kAtEdge>
DFFDM_INLINE void transform_patch(const Tensor& in, int top, int left, int offset, char* to, ptrdiff_t plane) {
  Floats columns[kSide][kSide], line[kSide], result[kSide];
  for (int r = 0; r < kSide; ++r) {
    DFFDM_UNROLL
    for (int c = 0; c < kSide; ++c) {
      const bool inside =
          !kAtEdge || (unsigned(top + r) < unsigned(in.height) && unsigned(left + c) < unsigned(in.width));
      line[c] = inside ? load(in.at(top + r, left + c) + offset) : Floats{};
    }
    evaluate(line, result);
    DFFDM_UNROLL
    for (int c = 0; c < kSide; ++c) columns[c][r] = result[c];
  }
  for (int c = 0; c < kSide; ++c) {
    evaluate(columns[c], result);
    DFFDM_UNROLL
    for (int r = 0; r < kSide; ++r) store(to + (r * kSide + c) * plane, result[r]);
  }
}

template <int kSide, int kTile>
DFFDM_INLINE void restore_tile(const char* from, ptrdiff_t plane, const Layer& layer, const Tensor& residual,
                               const Tensor& out, int top, int left, int channel) {
  Floats rows[kTile][kSide], line[kSide], result[kTile];
  for (int c = 0; c < kSide; ++c) {
    DFFDM_UNROLL
    for (int r = 0; r < kSide; ++r) line[r] = load(from + (r * kSide + c) * plane);
    interpolate(line, result);
    DFFDM_UNROLL
    for (int r = 0; r < kTile; ++r) rows[r][c] = result[r];
  }
  const Floats bias = load(layer.bias + channel);
  const Activation activation = layer.activation;
  for (int r = 0; r < std::min(kTile, out.height - top); ++r) {
    interpolate(rows[r], result);
    DFFDM_UNROLL
    for (int c = 0; c < kTile; ++c) {
      result[c] += bias;
      if (residual.data && left + c < out.width) result[c] += load(residual.at(top + r, left + c) + 4 * channel);
    }
    activate(result, activation, channel);
    DFFDM_UNROLL
    for (int c = 0; c < kTile; ++c)
      if (left + c < out.width) store(out.at(top + r, left + c) + 4 * channel, result[c]);
  }
}

template <int kSide, int kTile>
void winograd_block(const Layer& layer, const Operands& operands, int group, int begin, int end, char* scratch) {
  const auto [in, residual, out] = operands;
  const int tiles = end - begin, across = (out.width + kTile - 1) / kTile;
  const int in_pixel = in.pixel / layer.groups, out_pixel = out.pixel / layer.groups;
  const ptrdiff_t in_plane = winograd_plane(tiles, in_pixel), out_plane = winograd_plane(tiles, out_pixel);
  char* const patches = scratch;
  char* const products = scratch + kSide * kSide * in_plane;

  for (int t = 0; t < tiles; ++t) {
    const int top = (begin + t) / across * kTile - layer.window.top,
              left = (begin + t) % across * kTile - layer.window.left;
    const bool at_edge = top < 0 || left < 0 || top + kSide > in.height || left + kSide > in.width;
    for (int offset = 0; offset < in_pixel; offset += sizeof(Floats)) {
      char* const to = patches + t * in_pixel + offset;
      at_edge ? transform_patch<kSide, true>(in, top, left, group * in_pixel + offset, to, in_plane)
              : transform_patch<kSide, false>(in, top, left, group * in_pixel + offset, to, in_plane);
    }
  }

  Layer product = layer;
  product.window = {1, 1, 1, 1, 0, 0};
  product.bias = nullptr, product.activation = {};
  for (int position = 0; position < kSide * kSide; ++position) {
    product.weights = layer.weights + (ptrdiff_t(group) * kSide * kSide + position) * (in_pixel / 4) * out_pixel;
    const Tensor from = {patches + position * in_plane, 1, tiles, in_pixel, 0};
    const Tensor to = {products + position * out_plane, 1, tiles, out_pixel, 0};
    convolve<float_panel<>>(product, {from, {}, to}, 0, 1);
  }

  for (int t = 0; t < tiles; ++t)
    for (int offset = 0; offset < out_pixel; offset += sizeof(Floats))
      restore_tile<kSide, kTile>(products + t * out_pixel + offset, out_plane, layer, residual, out,
                                 (begin + t) / across * kTile, (begin + t) % across * kTile,
                                 (group * out_pixel + offset) / 4);
}

inline void winograd(const Layer& layer, const Operands& operands, int group, int begin, int end, char* scratch) {
  const auto block = layer.tile == 6            ? winograd_block<8, 6>
                     : layer.tile == 5          ? winograd_block<8, 5>
                     : layer.tile == 2          ? winograd_block<4, 2>
                     : layer.window.height == 5 ? winograd_block<8, 4>
                                                : winograd_block<6, 4>;
  block(layer, operands, group, begin, end, scratch);
}
