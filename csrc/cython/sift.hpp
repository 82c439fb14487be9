// Dispatches the kernels of sift.pyx by instruction set.
#pragma once
#include "simd/isa.hpp"

namespace dffdm {

typedef float Eight __attribute__((vector_size(32)));

struct SiftKernels {
  void (*orient)(const float*, std::ptrdiff_t, std::ptrdiff_t, float*, float*);
  void (*share)(const float*, const float*, std::ptrdiff_t, float*);
  void (*blur)(const float* const*, int, std::ptrdiff_t, float*);
  void (*describe)(const float*, std::ptrdiff_t, std::ptrdiff_t, std::ptrdiff_t, std::ptrdiff_t, const float*, float*);
};

}  // namespace dffdm

#define DFFDM_FLOAT_ONLY
#define DFFDM_BODY "simd/sift.hpp"
#include "simd/each_isa.hpp"

namespace dffdm {
inline SiftKernels get_sift_kernels(int isa) { return DFFDM_FOR_FLOAT_ISA(isa, kSiftKernels); }
}  // namespace dffdm
