// Dispatches the kernels of hog.pyx by instruction set.
#pragma once
#include "simd/isa.hpp"

namespace dffdm {

constexpr float kHogClip = 0.2f;
constexpr int kHogMaxChannels = 48;
typedef float Four __attribute__((vector_size(16)));

struct HogKernels {
  void (*orient)(const float*, std::ptrdiff_t, std::ptrdiff_t, float*, int32_t*);
  void (*measure_energy)(const float*, std::ptrdiff_t, std::ptrdiff_t, float*);
  void (*describe)(const float*, std::ptrdiff_t, const float*, const float*, const float*, std::ptrdiff_t, bool, int,
                   float*);
};

}  // namespace dffdm

#define DFFDM_FLOAT_ONLY
#define DFFDM_BODY "simd/hog.hpp"
#include "simd/each_isa.hpp"

namespace dffdm {
inline HogKernels get_hog_kernels(int isa) { return DFFDM_FOR_FLOAT_ISA(isa, kHogKernels); }
}  // namespace dffdm
