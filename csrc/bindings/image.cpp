// Python bindings of resizing and warping. dffdm/_native/image.pyi has the signatures.
#include <pybind11/complex.h>

#include "bindings/image_input.hpp"
#include "image/warp.hpp"

namespace dffdm {

PYBIND11_MODULE(image, module) {
  module.def("resize",
             [](py::handle pixels, int width, int height, std::array<double, 4> region, bool bounded, int isa) {
               const ImageView image = view_image(pixels);
               return to_array(call_without_gil([&] {
                 const Region area = {region[0], region[1], region[2], region[3]};
                 return Resampler(isa, image.width, image.height, area, width, height, bounded).resize(image);
               }));
             });
  module.def("crop_square",
             [](py::handle pixels, std::complex<float> center, std::complex<float> top, int side, int isa) {
               return to_array(crop_square(isa, view_image(pixels), {center, top}, side));
             });
  module.def("warp", [](py::handle pixels, std::complex<double> center, std::complex<double> step, int width,
                        int height, int isa) {
    const ImageView image = view_image(pixels);
    return to_array(call_without_gil([&] { return warp(isa, image, center, step, width, height); }));
  });
  module.def("compute_standardization", [](const PixelArray& pixels) {
    const auto [mean, gain] = compute_standardization(view_rgb(pixels));
    return std::pair(std::tuple(mean[0], mean[1], mean[2]), gain);
  });
  module.attr("STANDARDIZATION_STEP") = kStandardizationStep;
  module.attr("MATRIX_BITS") = kMatrixBits;
  module.attr("ROW_WHOLE") = kRowWhole;
  module.attr("COLUMN_WHOLE") = kColumnWhole;
  module.attr("NOISE_FLOOR") = kNoiseFloor;
  module.attr("RANGE_RATIO") = kRangeRatio;
}

}  // namespace dffdm
