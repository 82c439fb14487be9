// All of the engine's kernels for one instruction set. A body for each_isa.hpp.

#include "simd/activations.hpp"
#include "simd/bytes.hpp"
#include "simd/convolve.hpp"
#include "simd/convolve_bytes.hpp"
#include "simd/depthwise.hpp"
#include "simd/pixelwise.hpp"
#include "simd/pooling.hpp"
#include "simd/winograd.hpp"

inline Kernel named(std::string_view name) {
  constexpr std::pair<std::string_view, Kernel> kNamed[] = {{"average_pool", average_pool},
                                                            {"concat", concat},
                                                            {"convolve", convolve<float_panel<>>},
                                                            {"convolve_bytes", convolve<byte_panel<>>},
                                                            {"depthwise", depthwise},
                                                            {"global_average_pool", global_average_pool},
                                                            {"lrn", lrn},
                                                            {"max_pool", max_pool},
                                                            {"multiply", multiply},
                                                            {"quantise", quantise},
                                                            {"softmax", softmax},
                                                            {"space_to_depth", space_to_depth},
                                                            {"upsample_nearest", upsample_nearest}};
  for (const auto& [known, kernel] : kNamed)
    if (known == name) return kernel;
  return nullptr;
}

constexpr Kernels kKernels = {kLanes, kPanelVectors, kByteZero, kSumsInShorts, named, winograd, load_pixels};
