#include "engine/kernels.hpp"

#define DFFDM_BODY "simd/engine_kernels.hpp"
#include "simd/each_isa.hpp"

const dffdm::Kernels& dffdm::kernels_for(int isa) { return DFFDM_FOR_ISA(isa, kKernels); }
