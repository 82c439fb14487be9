// The instruction sets that kernels are compiled for, and which of them this CPU has.
#pragma once

// Every standard header that a kernel needs comes first: inside a target region, its inline
// functions would be compiled for that target, and the linker might keep those copies.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#if defined(__linux__)
#include <sys/auxv.h>
#endif
#endif

#define DFFDM_INLINE inline __attribute__((always_inline))
#define DFFDM_PRAGMA(text) _Pragma(#text)
#define DFFDM_UNROLL DFFDM_PRAGMA(GCC unroll 32)

#if defined(__clang__)
#define DFFDM_BEGIN_TARGET(features) \
  DFFDM_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define DFFDM_END_TARGET DFFDM_PRAGMA(clang attribute pop)
#else
#define DFFDM_BEGIN_TARGET(features) DFFDM_PRAGMA(GCC push_options) DFFDM_PRAGMA(GCC target(features))
#define DFFDM_END_TARGET DFFDM_PRAGMA(GCC pop_options)
#endif

namespace dffdm {

// An instruction set is an index into this list, slowest first. DFFDM_FOR_ISA(isa, name) is that set's copy of `name`.
#if defined(__x86_64__)
constexpr const char* kIsaNames[] = {"sse2", "avx2", "avx2-vnni", "avx512", "avx512-vnni"};
#define DFFDM_FOR_ISA(isa, name)           \
  ((isa) == 4   ? dffdm::avx512_vnni::name \
   : (isa) == 3 ? dffdm::avx512::name      \
   : (isa) == 2 ? dffdm::avx2_vnni::name   \
   : (isa) == 1 ? dffdm::avx2::name        \
                : dffdm::baseline::name)
// For kernels that use no byte products (see DFFDM_FLOAT_ONLY in each_isa.hpp).
#define DFFDM_FOR_FLOAT_ISA(isa, name) \
  ((isa) >= 3 ? dffdm::avx512::name : (isa) >= 1 ? dffdm::avx2::name : dffdm::baseline::name)

// Not by __builtin_cpu_supports, which finds nothing in Zig's libraries for Windows, and lacks AVX-VNNI in older ones.
inline bool isa_supported(int isa) {
  unsigned basic = 0, wide = 0, dots = 0, later = 0, saved = 0, unused[3];
  __get_cpuid(1, unused, unused + 1, &basic, unused + 2);
  __get_cpuid_count(7, 0, unused, &wide, &dots, unused + 1);
  __get_cpuid_count(7, 1, &later, unused, unused + 1, unused + 2);
  if (basic & bit_OSXSAVE)
    asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");  // the registers that the system saves
  constexpr unsigned kYmm = 0x06, kZmm = 0xe0, kAvxVnni = 16;
#if defined(__APPLE__)
  saved |= kZmm;  // from their first use on
#endif
  const auto all = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  const bool avx2 = all(saved, kYmm) && all(basic, bit_AVX | bit_FMA) && all(wide, bit_AVX2);
  const bool avx512 = avx2 && all(saved, kZmm) && all(wide, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
  const bool has[] = {true, avx2, avx2 && all(later, kAvxVnni), avx512, avx512 && all(dots, bit_AVX512VNNI)};
  return has[isa];
}
#elif defined(__aarch64__)
constexpr const char* kIsaNames[] = {"neon", "neon-dot"};
#define DFFDM_FOR_ISA(isa, name) ((isa) == 1 ? dffdm::neon_dot::name : dffdm::baseline::name)
#define DFFDM_FOR_FLOAT_ISA(isa, name) (dffdm::baseline::name)

inline bool isa_supported(int isa) {
#if defined(__linux__)
  return isa == 0 || (getauxval(AT_HWCAP) & HWCAP_ASIMDDP);
#elif defined(__ARM_FEATURE_DOTPROD)
  return true;
#else
  return isa == 0;
#endif
}
#else
constexpr const char* kIsaNames[] = {"generic"};
#define DFFDM_FOR_ISA(isa, name) (dffdm::baseline::name)
#define DFFDM_FOR_FLOAT_ISA(isa, name) (dffdm::baseline::name)

inline bool isa_supported(int) { return true; }
#endif

constexpr int kIsaCount = sizeof kIsaNames / sizeof *kIsaNames;

}  // namespace dffdm
