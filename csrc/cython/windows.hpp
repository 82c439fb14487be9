// Dispatches the kernels of windows.pyx by instruction set.
#pragma once
#include "simd/isa.hpp"

namespace dffdm {

// Strides in floats, along and across a run of consecutive window positions.
struct Sweep {
  std::ptrdiff_t features_along, features_across, weights_along, weights_across, scores_along;
  int cells_along, cells_across, channels;
};
using ScoreRun = void (*)(const Sweep&, const float* features, const float* weights, float* scores);
using RbfKernel = void (*)(const float* samples, const float* offsets, int length, const float* block, float* scores);
constexpr int kRbfSamples = 4, kRbfBlock = 64;

}  // namespace dffdm

#define DFFDM_FLOAT_ONLY
#define DFFDM_BODY "simd/windows.hpp"
#include "simd/each_isa.hpp"

namespace dffdm {

inline int get_max_run_length(int isa) { return DFFDM_FOR_FLOAT_ISA(isa, kMaxRunLength); }
inline ScoreRun get_run_kernel(int isa, int run) { return DFFDM_FOR_FLOAT_ISA(isa, run_scorer(run)); }
inline RbfKernel get_rbf_kernel(int isa) { return DFFDM_FOR_FLOAT_ISA(isa, add_rbf_terms); }

}  // namespace dffdm
