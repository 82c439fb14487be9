// Views an RGB array, or a `YuvImage` of dffdm/_image/yuv.py, without a copy.
#pragma once

#include "bindings/python.hpp"

namespace dffdm {

// Never a converted copy, which would be freed while the view still pointed to it.
inline PixelArray view_bytes(py::handle source) {
  if (!py::isinstance<PixelArray>(source)) throw py::type_error("pixels must be a uint8 array");
  return py::reinterpret_borrow<PixelArray>(source);
}

// Each packing's rows are read whole, so all bytes between its samples must be samples too.
inline Packing detect_packing(const PixelArray& luma, const PixelArray& u, const PixelArray& v) {
  const auto step_is = [](const PixelArray& plane, int step) {
    return plane.shape(1) == 1 || plane.strides(1) == step;
  };
  const auto steps_are = [&](int y, int chroma) {
    return step_is(luma, y) && step_is(u, chroma) && step_is(v, chroma);
  };
  const auto are_interleaved = [](const PixelArray& a, const PixelArray& b, int distance) {
    return std::abs(a.data() - b.data()) == distance && a.shape(0) == b.shape(0) &&
           (a.shape(0) == 1 || a.strides(0) == b.strides(0));
  };
  if (steps_are(1, 1)) return Packing::kPlanar;
  if (steps_are(1, 2) && are_interleaved(u, v, 1)) return Packing::kSemiPlanar;
  if (steps_are(2, 4) && are_interleaved(u, v, 2) && are_interleaved(luma, u.data() < v.data() ? u : v, 1) &&
      luma.shape(1) == 2 * u.shape(1))
    return Packing::kPacked;
  throw py::value_error("the planes must have the layout of I420, NV12 or YUYV");
}

inline ImageView view_image(py::handle source) {
  if (!py::isinstance<py::tuple>(source)) return view_rgb(view_bytes(source));
  const auto fields = py::reinterpret_borrow<py::tuple>(source);
  const PixelArray luma = view_bytes(fields[0]), u = view_bytes(fields[1]), v = view_bytes(fields[2]);
  const auto m = fields[3].cast<std::array<int, 6>>();
  const int width = fields[4].cast<int>(), height = fields[5].cast<int>();
  const auto [transposed, flipped, mirrored] = fields[6].cast<std::array<bool, 3>>();
  const auto fits = [&](int axis) {
    const py::ssize_t pixels = luma.shape(axis), samples = u.shape(axis);
    return pixels <= INT_MAX / 4 && v.shape(axis) == samples && (samples == pixels || samples == (pixels + 1) / 2);
  };
  if (luma.ndim() != 2 || u.ndim() != 2 || v.ndim() != 2 || !luma.size() || !fits(0) || !fits(1) ||
      std::min(width, height) < 1)
    throw py::value_error("each side of the chroma planes must be that of the luma or half of it, and not empty");
  const auto plane = [](const PixelArray& samples) { return Plane{samples.data(), samples.strides(0)}; };
  ImageView image = {nullptr, height, width, 0, 0, 0};
  image.yuv = {plane(luma),
               plane(u),
               plane(v),
               detect_packing(luma, u, v),
               int(luma.shape(1)),
               int(luma.shape(0)),
               u.shape(1) < luma.shape(1),
               u.shape(0) < luma.shape(0),
               {m[0], m[1], m[2], m[3], m[4], m[5]},
               transposed,
               flipped,
               mirrored};
  return image;
}

}  // namespace dffdm
