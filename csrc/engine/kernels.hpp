// The contract between the engine and its vector kernels. Kernels check nothing and allocate nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace dffdm {

// Channels last: floats, or the bytes that an integer convolution reads. Channels are padded to whole vectors, except
// in the graph's input, with any finite numbers. There is a margin of zeros where a convolution needs padding.
struct Tensor {
  char* data;
  int height, width;
  int pixel;      // bytes from one pixel to the next
  ptrdiff_t row;  // and from one row to the next

  char* at(int y, int x) const { return data + y * row + ptrdiff_t(x) * pixel; }
};

struct Window {
  int height, width, down, across, top, left;
};

// A few vectors of output channels, whose weights lie in reading order. A word is four bytes of input: one float, or
// four quantised numbers. Floats are read by window row, run and word, and bytes in the layer's `word_order`.
struct Panel {
  int first_output, vectors;
  int weights;            // where they start, in vectors
  int first_word, words;  // floats: what a run reads of a pixel. Bytes: the panel's part of the order
  int runs;               // floats: in each window row, one for each pixel, or one in all if whole pixels are read
  int quads, pairs;       // bytes: the groups that its words start with
};

using LrnRoutine = void (*)(const float* x, float* out, ptrdiff_t pixels, int channels, int size, float alpha,
                            float beta, float bias, int isa);

// A floor stands for ReLU, and for no activation at all.
enum class Curve { kFloor, kClip, kPRelu, kHardSwish, kSigmoid, kSwish };
constexpr std::string_view kCurveNames[] = {"Floor", "Clip", "PRelu", "HardSwish", "Sigmoid", "Swish"};

struct Activation {
  Curve curve;
  float floor, ceiling;
  const float* slopes;
};

// The constants of one instruction. A result is the activation of sum * scale + bias + residual.
struct Layer {
  Window window;
  int channels;  // of the input, without padding
  const char* weights;
  const float *scale, *bias;
  const Panel* panels;
  int panel_count;
  Activation activation;
  bool to_bytes;
  const int* word_order;          // for bytes: words by their number in the window, whose rows end on a whole word
  const ptrdiff_t* word_offsets;  // and where each lies, from the window's corner, at the planned size
  int groups, tile;               // for Winograd; any other has a tile of 0
  const float* constants;         // the operation's, and then the channels of its second input
  LrnRoutine lrn;
  int isa;
};

struct Operands {
  Tensor in, residual, out;  // residual.data may be null; a kernel of two inputs has its second there
};

using Kernel = void (*)(const Layer&, const Operands&, int begin, int end);  // over a range of rows

struct Kernels {
  int lanes;
  int panel_vectors;
  int byte_zero;        // the byte that stands for 0: x86 multiplies unsigned by signed bytes
  bool sums_in_shorts;  // a group is then any words that group_words() allows, and otherwise neighbours

  Kernel (*named)(std::string_view name);
  // One group's tiles `begin` to `end`; the scratch size is in winograd_scratch().
  void (*winograd)(const Layer&, const Operands&, int group, int begin, int end, char* scratch);

  // With a quantiser, does that layer's work too.
  void (*load_pixels)(const uint8_t* rgbx, const float* mean, float gain, const Layer* quantiser, const Tensor& out);
};

// Each of a patch's positions has a matrix of tiles by channels. The spare line keeps them in different cache sets.
inline ptrdiff_t winograd_plane(int tiles, int pixel) { return ptrdiff_t(tiles) * pixel + 64; }

inline size_t winograd_scratch(const Layer& layer, const Operands& operands, int tiles) {
  const int side = layer.tile + layer.window.height - 1;
  return side * side *
         (winograd_plane(tiles, operands.in.pixel / layer.groups) +
          winograd_plane(tiles, operands.out.pixel / layer.groups));
}

const Kernels& kernels_for(int isa);

}  // namespace dffdm
