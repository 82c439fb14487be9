// The kernels that mostly move data.

inline void lrn(const Layer& layer, const Operands& operands, int begin, int end) {
  const auto [in, _, out] = operands;
  const int used = 4 * layer.channels;
  for (int y = begin; y < end; ++y) {
    // The window runs into the padding, where an activation may have left something.
    for (int x = 0; used < in.pixel && x < in.width; ++x) std::memset(in.at(y, x) + used, 0, in.pixel - used);
    layer.lrn(reinterpret_cast<float*>(in.at(y, 0)), reinterpret_cast<float*>(out.at(y, 0)), in.width, in.pixel / 4,
              layer.window.width, layer.constants[0], layer.constants[1], layer.constants[2], layer.isa);
  }
}

inline void softmax(const Layer& layer, const Operands& operands, int begin, int end) {
  const auto [in, _, out] = operands;
  Ints lane;
  for (int i = 0; i < kLanes; ++i) lane[i] = i;
  for (int y = begin; y < end; ++y) {
    for (int x = 0; x < out.width; ++x) {
      const float* const from = reinterpret_cast<float*>(in.at(y, x));
      float* const to = reinterpret_cast<float*>(out.at(y, x));
      const float largest = *std::max_element(from, from + layer.channels);
      Floats total = {};
      for (int c = 0; c < layer.channels; c += kLanes) {
        const Floats power = lane < layer.channels - c ? exponential(load(from + c) - largest) : Floats{};
        store(to + c, power), total += power;
      }
      const float share = 1 / sum(total);
      for (int c = 0; c < layer.channels; c += kLanes) store(to + c, load(to + c) * share);
    }
  }
}

inline void multiply(const Layer& layer, const Operands& operands, int begin, int end) {
  auto [in, gate, out] = operands;
  if (in.height * in.width == 1) in.row = in.pixel = 0;
  if (gate.height * gate.width == 1) gate.row = gate.pixel = 0;
  const bool one_channel = layer.constants[0] == 1;
  for (int y = begin; y < end; ++y) {
    for (int x = 0; x < out.width; ++x) {
      const char *const from = in.at(y, x), *const by = gate.at(y, x);
      char* const to = out.at(y, x);
      for (int offset = 0; offset < out.pixel; offset += sizeof(Floats))
        store(to + offset, load(from + offset) * (one_channel ? splat(load<float>(by)) : load(by + offset)));
    }
  }
}

inline void concat(const Layer& layer, const Operands& operands, int begin, int end) {
  const auto [first, second, out] = operands;
  const int first_bytes = 4 * layer.channels, second_bytes = 4 * layer.constants[0];
  for (int y = begin; y < end; ++y) {
    for (int x = 0; x < out.width; ++x) {
      store(out.at(y, x + 1) - sizeof(Floats), Floats{});  // the padding
      std::memcpy(out.at(y, x), first.at(y, x), first_bytes);
      std::memcpy(out.at(y, x) + first_bytes, second.at(y, x), second_bytes);
    }
  }
}

// Quantises by `scale`, which holds one factor for each float of a pixel, repeated to fill a vector.
// It reads a few vectors past the end of a row.
inline void quantise(const Layer& layer, const Operands& operands, int begin, int end) {
  const auto [in, _, out] = operands;
  const int period = std::max(in.pixel / 4, kLanes);
  const bool triples = out.pixel == 3;  // an image's bytes have no fourth channel
  const Ints floor = floor_bytes(layer.activation.floor);
  const float* const scale = layer.scale;
  for (int y = begin; y < end; ++y) {
    const char* from = in.at(y, 0);
    char *to = out.at(y, 0), *const last = out.at(y, out.width);
    for (int channel = 0; to < last; to += (triples ? 3 : 4) * kLanes) {
      Floats values[4];
      DFFDM_UNROLL
      for (int i = 0; i < 4; ++i, from += sizeof(Floats), channel = channel + kLanes == period ? 0 : channel + kLanes)
        values[i] = load(from) * load(scale + channel) + float(kByteZero);
      const Ints whole = to_bytes(values, floor), bytes = triples ? as_triples(whole) : whole;
      last - to >= 4 * kLanes ? store(to, bytes) : void(std::memcpy(to, &bytes, last - to));
    }
  }
}

// Upsampling by the window's stride, adding and an activation, in any combination.
template <bool kActivated>
void upsample_rows(const Layer& layer, const Operands& operands, int begin, int end) {
  const auto [in, residual, out] = operands;
  const int factor = layer.window.down;
  Activation activation = layer.activation;
  if (!kActivated) activation.curve = Curve::kFloor;  // a constant, so the loop does not ask
  for (int y = begin; y < end; ++y) {
    const char* from = in.at(y / factor, 0);
    for (int x = 0, repeats = 0; x < out.width; ++x) {
      for (int offset = 0; offset < out.pixel; offset += sizeof(Floats)) {
        Floats v[] = {load(from + offset)};
        if (residual.data) v[0] += load(residual.at(y, x) + offset);
        activate(v, activation, offset / 4);
        store(out.at(y, x) + offset, v[0]);
      }
      if (++repeats == factor) repeats = 0, from += in.pixel;
    }
  }
}

inline void upsample_nearest(const Layer& layer, const Operands& operands, int begin, int end) {
  (layer.activation.curve == Curve::kFloor ? upsample_rows<false> : upsample_rows<true>)(layer, operands, begin, end);
}

// Cuts the padded input into blocks of the window's stride: see winograd.space_to_depth.
inline void space_to_depth(const Layer& layer, const Operands& operands, int begin, int end) {
  const Window window = layer.window;
  const Tensor in = operands.in, out = operands.out;
  const int used = 4 * layer.channels;
  for (int y = begin; y < end; ++y) {
    std::memset(out.at(y, 0), 0, size_t(out.width) * out.pixel);
    for (int r = 0; r < window.down; ++r) {
      const int from_y = y * window.down + r - window.top;
      if (from_y < 0 || from_y >= in.height) continue;
      for (int x = 0; x < out.width; ++x) {
        const int left = x * window.across - window.left;
        char* const to = out.at(y, x) + r * window.across * used;
        for (int c = std::max(-left, 0); c < std::min(window.across, in.width - left); ++c)
          used == 12 ? std::memcpy(to + c * 12, in.at(from_y, left + c), 12)  // RGB, with no call
                     : std::memcpy(to + c * used, in.at(from_y, left + c), used);
      }
    }
  }
}

// (pixel - mean) * gain, from packed pixels of four bytes, into four floats or three bytes each. It may run a vector
// past the end of a row.
inline void load_pixels(const uint8_t* rgbx, const float* mean, float gain, const Layer* quantiser,
                        const Tensor& tensor) {
  Floats scale, offset;
  for (int lane = 0; lane < kLanes; ++lane) {
    scale[lane] = lane % 4 == 3 ? 0 : quantiser ? gain * quantiser->scale[lane] : gain;
    offset[lane] = (lane % 4 == 3 ? 0 : -mean[lane % 4] * scale[lane]) + (quantiser ? kByteZero : 0);
  }
  const Ints floor = floor_bytes(kByteZero - 127);
  const Tensor out = tensor;
  for (int y = 0; y < out.height; ++y, rgbx += 4 * out.width) {
    char* const to = out.at(y, 0);
    if (!quantiser) {
      for (ptrdiff_t i = 0; i < 4 * out.width; i += kLanes) store(to + 4 * i, load_bytes(rgbx + i) * scale + offset);
      continue;
    }
    for (ptrdiff_t x = 0; x < out.width; x += kLanes) {
      Floats values[4];
      DFFDM_UNROLL
      for (int i = 0; i < 4; ++i) values[i] = load_bytes(rgbx + 4 * x + i * kLanes) * scale + offset;
      store(to + 3 * x, as_triples(to_bytes(values, floor)));
    }
  }
}
