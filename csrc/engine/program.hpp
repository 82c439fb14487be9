// A network ready to run. dffdm/_engine/cpu/lowering.py builds it, and has checked every shape.
#pragma once

#include <memory>
#include <vector>

#include "engine/network.hpp"
#include "engine/thread_pool.hpp"

namespace dffdm {

struct Value {
  int channels;
  int pixel_bytes;
  bool quantised;
  int margin_rows, margin_columns;
  int slot;  // tensors with disjoint lifetimes share a slot
};

struct Instruction {
  Kernel kernel;          // null for Winograd
  int in, residual, out;  // residual may be -1
  Layer layer;            // its arrays belong to the Python object that made it
  int cost;               // of an output pixel, in vector operations
};

// Immutable, so any number of threads may run it; each has its own memory.
struct Program {
  Program(const Kernels& kernels, ThreadPool& pool, std::vector<Value> values, std::vector<Instruction> instructions,
          std::vector<int> outputs);

  const Kernels& kernels;
  const std::vector<Value> values;
  const std::vector<Instruction> instructions;
  const std::vector<int> outputs;
  const bool only_quantises_input;  // the first instruction quantises it, and nothing else reads it
  ThreadPool& pool;                 // shared by the networks of a model
};

// Where each value lies, for one input size.
class Plan : public Network {
 public:
  Plan(const Program& program, const std::vector<std::pair<int, int>>& extents);

  void run(const ImageView& image, const Standardization& standardization, const Reader& read) const override;
  const Tensor& shape(int value) const { return placements_[value].shape; }  // with no data

  const Program& program;

 private:
  friend class Pass;
  struct Placement {
    size_t start, data, end;  // with its margins, and its first pixel
    Tensor shape;
  };
  std::vector<Placement> placements_;
  std::vector<std::vector<ptrdiff_t>> word_offsets_;  // of each instruction
  size_t size_ = 0;
};

// One pass, in the calling thread's memory. A thread has one at a time, and outputs last as long as it does.
class Pass {
 public:
  explicit Pass(const Plan& plan);
  ~Pass();

  void load(const char* floats, ptrdiff_t row, ptrdiff_t pixel, ptrdiff_t channel);
  void load(const ImageView& image, const Standardization& standardization);
  // With `seconds`, adds each instruction's time to its entry.
  void compute(double* seconds = nullptr);
  Tensor tensor(int value) const;

 private:
  void clear_margins(int value);
  void compute(const Instruction& instruction);
  void compute_winograd(const Layer& layer, const Operands& operands);

  const Plan& plan_;
  const Program& program_;
  char* memory_;
  size_t first_ = 0;
};

}  // namespace dffdm
