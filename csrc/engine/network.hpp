// All that another extension needs to run a network, without linking to the engine.
#pragma once

#include <functional>
#include <vector>

#include "engine/kernels.hpp"
#include "image/image_view.hpp"

namespace dffdm {

// For images of one size. Visible, so that pybind11 knows it for the same class in each extension.
struct __attribute__((visibility("default"))) Network {
  using Reader = std::function<void(const std::vector<Tensor>& outputs)>;

  virtual ~Network() = default;
  // The outputs last until `read` returns.
  virtual void run(const ImageView& image, const Standardization& standardization, const Reader& read) const = 0;
};

}  // namespace dffdm
