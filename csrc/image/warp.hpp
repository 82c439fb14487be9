// Crops a rotated square or rectangle from an image.
#pragma once

#include <complex>

#include "image/resample.hpp"

namespace dffdm {

struct Square {
  std::complex<float> center;
  std::complex<float> top;  // its top edge, from left to right
};

// Upright, at `size` pixels. Its bounding box is resized first, so that a large square does not alias, and then
// rotated.
Canvas crop_square(int isa, const ImageView& image, const Square& square, int size);

// The same at output quality: every pixel of a large source contributes, a small one is interpolated only once, and
// what lies outside the image is black. `step` is the vector from one output pixel to the next in its row.
Canvas warp(int isa, const ImageView& image, std::complex<double> center, std::complex<double> step, int width,
            int height);

}  // namespace dffdm
