#include "engine/program.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

namespace dffdm {
namespace {

constexpr size_t kLine = 64;
constexpr size_t kKeptBytes = 64 << 20;     // a thread holds no more than this between runs
constexpr int64_t kTaskCost = 60'000;       // vector operations; less is not worth handing to another thread
constexpr size_t kCachedWeights = 1 << 21;  // bytes

size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }
int divide_up(int n, int unit) { return (n + unit - 1) / unit; }

class Memory {
 public:
  char* reserve(size_t size) {
    if (size > size_) {
      keep_within(0);
      data_.reset(new char[size + 5 * kLine]);  // to align it, and for four vectors past the last row
      size_ = size;
    }
    return data_.get() + -reinterpret_cast<uintptr_t>(data_.get()) % kLine;
  }
  // Gives the bytes that it still holds.
  size_t keep_within(size_t limit) {
    if (size_ > limit) data_.reset(), size_ = 0;
    return size_;
  }

 private:
  std::unique_ptr<char[]> data_;
  size_t size_ = 0;
};

thread_local Memory values_memory, winograd_memory;

bool quantises_input_only(const Program& program) {
  const auto& all = program.instructions;
  const auto reads_input = [](const Instruction& each) { return each.in == 0 || each.residual == 0; };
  return !all.empty() && all[0].kernel == program.kernels.named("quantise") &&
         std::none_of(all.begin() + 1, all.end(), reads_input) &&
         !std::count(program.outputs.begin(), program.outputs.end(), 0);
}

std::vector<ptrdiff_t> offsets_of_words(const Layer& layer, const Tensor& in) {
  if (!layer.word_order) return {};
  const Panel& last = layer.panels[layer.panel_count - 1];
  const int run = divide_up(layer.window.width * in.pixel, 4);
  std::vector<ptrdiff_t> offsets(layer.word_order, layer.word_order + last.first_word + last.words);
  for (ptrdiff_t& word : offsets) word = word / run * in.row + word % run * 4;
  return offsets;
}

// A row of three planes, as pixels of four floats. The compiler makes vector shuffles of it.
void interleave_planes(const char* __restrict first, ptrdiff_t plane, ptrdiff_t width, char* __restrict to) {
  for (ptrdiff_t x = 0; x < width; ++x) {
    for (int c = 0; c < 4; ++c) {
      float number = 0;
      if (c < 3) std::memcpy(&number, first + c * plane + 4 * x, 4);
      reinterpret_cast<float*>(to)[4 * x + c] = number;
    }
  }
}

}  // namespace

Program::Program(const Kernels& kernels, ThreadPool& pool, std::vector<Value> values,
                 std::vector<Instruction> instructions, std::vector<int> outputs)
    : kernels(kernels),
      values(std::move(values)),
      instructions(std::move(instructions)),
      outputs(std::move(outputs)),
      only_quantises_input(quantises_input_only(*this)),
      pool(pool) {}

Plan::Plan(const Program& program, const std::vector<std::pair<int, int>>& extents) : program(program) {
  std::vector<size_t> slot_sizes(program.values.size()), slot_starts;
  for (size_t i = 0; i < program.values.size(); ++i) {
    const Value& value = program.values[i];
    const auto [height, width] = extents.at(i);
    // One gap is both a row's right margin and the next row's left. Rounding leaves space for a last whole vector.
    const size_t gap = size_t(value.margin_columns) * value.pixel_bytes;
    const size_t row = round_up(size_t(width) * value.pixel_bytes + gap, kLine);
    const size_t data = value.margin_rows * row + round_up(gap, kLine), end = data + (height + value.margin_rows) * row;
    placements_.push_back({0, data, end, {nullptr, height, width, value.pixel_bytes, ptrdiff_t(row)}});
    slot_sizes[value.slot] = std::max(slot_sizes[value.slot], end);
  }
  for (const size_t size : slot_sizes) slot_starts.push_back(std::exchange(size_, size_ + size));
  for (size_t i = 0; i < placements_.size(); ++i) {
    const size_t start = slot_starts[program.values[i].slot];
    placements_[i].start = start, placements_[i].data += start, placements_[i].end += start;
  }
  for (const Instruction& each : program.instructions)
    word_offsets_.push_back(offsets_of_words(each.layer, shape(each.in)));
}

void Plan::run(const ImageView& image, const Standardization& standardization, const Reader& read) const {
  Pass pass(*this);
  pass.load(image, standardization);
  pass.compute();
  std::vector<Tensor> outputs;
  for (const int value : program.outputs) outputs.push_back(pass.tensor(value));
  read(outputs);
}

Pass::Pass(const Plan& plan) : plan_(plan), program_(plan.program), memory_(values_memory.reserve(plan.size_)) {}

Pass::~Pass() { values_memory.keep_within(kKeptBytes - winograd_memory.keep_within(kKeptBytes)); }

Tensor Pass::tensor(int value) const {
  Tensor tensor = plan_.placements_[value].shape;
  tensor.data = memory_ + plan_.placements_[value].data;
  return tensor;
}

void Pass::clear_margins(int index) {
  const Value& value = program_.values[index];
  if (!value.margin_rows && !value.margin_columns) return;
  const Tensor t = tensor(index);
  const int zero = value.quantised ? program_.kernels.byte_zero : 0;
  char* from = memory_ + plan_.placements_[index].start;
  for (int y = 0; y < t.height; from = t.at(y++, t.width)) std::memset(from, zero, t.at(y, 0) - from);
  std::memset(from, zero, memory_ + plan_.placements_[index].end - from);
}

void Pass::load(const char* floats, ptrdiff_t row, ptrdiff_t pixel, ptrdiff_t channel) {
  const Tensor in = tensor(0);
  const int channels = program_.values[0].channels;
  clear_margins(0);
  for (int y = 0; y < in.height; ++y, floats += row) {
    if (channels == 3 && in.pixel == 16 && pixel == 4) {
      interleave_planes(floats, channel, in.width, in.at(y, 0));
      continue;
    }
    std::memset(in.at(y, 0), 0, size_t(in.width) * in.pixel);
    for (int c = 0; c < channels; ++c)
      for (int x = 0; x < in.width; ++x) std::memcpy(in.at(y, x) + 4 * c, floats + x * pixel + c * channel, 4);
  }
}

void Pass::load(const ImageView& image, const Standardization& standardization) {
  const Tensor in = tensor(0);
  if (image.padded && in.pixel == 16) {
    const Instruction* quantiser = program_.only_quantises_input ? &program_.instructions[first_++] : nullptr;
    const int value = quantiser ? quantiser->out : 0;
    program_.kernels.load_pixels(image.data, standardization.mean.data(), standardization.gain,
                                 quantiser ? &quantiser->layer : nullptr, tensor(value));
    return clear_margins(value);
  }
  clear_margins(0);
  for (int y = 0; y < in.height; ++y) {
    std::memset(in.at(y, 0), 0, size_t(in.width) * in.pixel);
    for (int x = 0; x < in.width; ++x) {
      const uint8_t* from = image.data + y * image.row + x * image.pixel;
      float* to = reinterpret_cast<float*>(in.at(y, x));
      for (int c = 0; c < 3; ++c) to[c] = (from[c * image.channel] - standardization.mean[c]) * standardization.gain;
    }
  }
}

void Pass::compute(double* seconds) {
  using Clock = std::chrono::steady_clock;
  for (size_t i = first_; i < program_.instructions.size(); ++i) {
    Instruction instruction = program_.instructions[i];
    instruction.layer.word_offsets = plan_.word_offsets_[i].data();
    const Clock::time_point start = seconds ? Clock::now() : Clock::time_point();
    compute(instruction);
    clear_margins(instruction.out);
    if (seconds) seconds[i] += std::chrono::duration<double>(Clock::now() - start).count();
  }
}

void Pass::compute(const Instruction& instruction) {
  const Operands operands = {tensor(instruction.in), instruction.residual < 0 ? Tensor{} : tensor(instruction.residual),
                             tensor(instruction.out)};
  if (instruction.layer.tile) return compute_winograd(instruction.layer, operands);

  const Tensor& out = operands.out;
  const auto rows = [&](int begin, int end) { instruction.kernel(instruction.layer, operands, begin, end); };
  const int threads = program_.pool.threads();
  const int64_t max_tasks = int64_t(out.height) * out.width * instruction.cost / kTaskCost;
  const int tasks = threads == 1 ? 1 : std::min<int64_t>({max_tasks, out.height, 2 * threads});
  if (tasks <= 1) return rows(0, out.height);
  program_.pool.run(tasks,
                    [&](int i) { rows(int64_t(out.height) * i / tasks, int64_t(out.height) * (i + 1) / tasks); });
}

void Pass::compute_winograd(const Layer& layer, const Operands& operands) {
  const int tiles = divide_up(operands.out.height, layer.tile) * divide_up(operands.out.width, layer.tile);
  // Each block of tiles reads all of a group's weights. Small blocks stay in the cache; large ones read less.
  const int side = layer.tile + layer.window.height - 1;
  const size_t weights =
      size_t(side) * side * (operands.in.pixel / 4 / layer.groups) * (operands.out.pixel / layer.groups);
  const int parallel_blocks = divide_up(program_.pool.threads(), layer.groups);
  const int min_blocks = std::max(divide_up(tiles, weights > kCachedWeights ? 64 : 24), parallel_blocks);
  const int block = round_up(divide_up(tiles, min_blocks), 4), blocks = divide_up(tiles, block);
  program_.pool.run(blocks * layer.groups, [&](int i) {
    const int begin = i % blocks * block;
    char* scratch = winograd_memory.reserve(winograd_scratch(layer, operands, block));
    program_.kernels.winograd(layer, operands, i / blocks, begin, std::min(begin + block, tiles), scratch);
    winograd_memory.keep_within(kKeptBytes);  // here, since a worker has no Pass of its own
  });
}

}  // namespace dffdm
