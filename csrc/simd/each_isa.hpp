// Compiles the header named by DFFDM_BODY once for each instruction set, each copy in its own namespace, after
// lanes.hpp. A body includes no standard header and has no include guard. DFFDM_FLOAT_ONLY leaves out the sets that
// only add byte products. Use it once in a translation unit.
#include "simd/isa.hpp"

// The compiler's own macros (__AVX2__) do not follow a target pragma, hence DFFDM_LANES and DFFDM_BYTE_DOT.
#define DFFDM_LANES 4
#define DFFDM_BYTE_DOT 0
namespace dffdm::baseline {
#include "simd/lanes.hpp"
#include DFFDM_BODY
}  // namespace dffdm::baseline

#if defined(__x86_64__)
#undef DFFDM_LANES
#define DFFDM_LANES 8
DFFDM_BEGIN_TARGET("avx2,fma")
namespace dffdm::avx2 {
#include "simd/lanes.hpp"
#include DFFDM_BODY
}  // namespace dffdm::avx2
DFFDM_END_TARGET

#undef DFFDM_LANES
#define DFFDM_LANES 16
DFFDM_BEGIN_TARGET("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl")
namespace dffdm::avx512 {
#include "simd/lanes.hpp"
#include DFFDM_BODY
}  // namespace dffdm::avx512
DFFDM_END_TARGET
#endif

#ifndef DFFDM_FLOAT_ONLY
#undef DFFDM_BYTE_DOT
#define DFFDM_BYTE_DOT 1
#if defined(__x86_64__)
DFFDM_BEGIN_TARGET("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")
namespace dffdm::avx512_vnni {
#include "simd/lanes.hpp"
#include DFFDM_BODY
}  // namespace dffdm::avx512_vnni
DFFDM_END_TARGET

#undef DFFDM_LANES
#define DFFDM_LANES 8
DFFDM_BEGIN_TARGET("avx2,fma,avxvnni")
namespace dffdm::avx2_vnni {
#include "simd/lanes.hpp"
#include DFFDM_BODY
}  // namespace dffdm::avx2_vnni
DFFDM_END_TARGET
#elif defined(__aarch64__)
#if defined(__clang__)
DFFDM_BEGIN_TARGET("dotprod")
#else
DFFDM_BEGIN_TARGET("arch=armv8.2-a+dotprod")
#endif
namespace dffdm::neon_dot {
#include "simd/lanes.hpp"
#include DFFDM_BODY
}  // namespace dffdm::neon_dot
DFFDM_END_TARGET
#endif
#endif
