// Pooling, which reads no margin.

inline void max_pool(const Layer& layer, const Operands& operands, int begin, int end) {
  const Window window = layer.window;
  const Tensor in = operands.in, out = operands.out;
  for (int y = begin; y < end; ++y) {
    const int top = y * window.down - window.top, bottom = std::min(top + window.height, in.height);
    for (int x = 0; x < out.width; ++x) {
      const int left = x * window.across - window.left, right = std::min(left + window.width, in.width);
      const char* const corner = in.at(std::max(top, 0), std::max(left, 0));
      const int rows = bottom - std::max(top, 0), columns = right - std::max(left, 0);
      for (int offset = 0; offset < in.pixel; offset += sizeof(Floats)) {
        const auto largest = [&](int rows, int columns) __attribute__((always_inline)) {
          Floats best = load(corner + offset);
          for (int r = 0; r < rows; ++r)
            for (int c = 0; c < columns; ++c) best = max(best, load(corner + r * in.row + c * in.pixel + offset));
          store(out.at(y, x) + offset, best);
        };
        rows == 3 && columns == 3 ? largest(3, 3) : largest(rows, columns);  // the usual window, unrolled
      }
    }
  }
}

// The constants say how far cells count beyond the top, left, bottom and right edges.
inline void average_pool(const Layer& layer, const Operands& operands, int begin, int end) {
  const Window window = layer.window;
  const Tensor in = operands.in, out = operands.out;
  const auto counted = [&](int start, int size, int side, int axis) {
    return std::min<int>(start + size, side + layer.constants[axis + 2]) - std::max<int>(start, -layer.constants[axis]);
  };
  for (int y = begin; y < end; ++y) {
    const int top = y * window.down - window.top, bottom = std::min(top + window.height, in.height);
    for (int x = 0; x < out.width; ++x) {
      const int left = x * window.across - window.left, right = std::min(left + window.width, in.width);
      const float share = 1.0f / (counted(top, window.height, in.height, 0) * counted(left, window.width, in.width, 1));
      for (int offset = 0; offset < in.pixel; offset += sizeof(Floats)) {
        Floats total = {};
        for (int r = std::max(top, 0); r < bottom; ++r)
          for (int c = std::max(left, 0); c < right; ++c) total += load(in.at(r, c) + offset);
        store(out.at(y, x) + offset, total * share);
      }
    }
  }
}

// Each row has a sum of its own, which keeps the rounding small and lets rows overlap in the CPU.
inline void global_average_pool(const Layer&, const Operands& operands, int, int) {
  const Tensor in = operands.in, out = operands.out;
  const float share = 1.0f / in.height / in.width;
  std::memset(out.data, 0, out.pixel);
  for (int y = 0; y < in.height; ++y) {
    for (int offset = 0; offset < in.pixel; offset += sizeof(Floats)) {
      Floats total = {};
      for (int x = 0; x < in.width; ++x) total += load(in.at(y, x) + offset);
      store(out.data + offset, load(out.data + offset) + total * share);
    }
  }
}
