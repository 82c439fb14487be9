#include "image/kernels.hpp"

#define DFFDM_BODY "simd/resample.hpp"
#include "simd/each_isa.hpp"

const dffdm::ImageKernels& dffdm::image_kernels_for(int isa) { return DFFDM_FOR_ISA(isa, kKernels); }
