// Helpers shared by the pybind11 extensions.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <chrono>
#include <climits>
#include <thread>

#include "image/image_view.hpp"

namespace dffdm {

namespace py = pybind11;

using PackedFloats = py::array_t<float, py::array::c_style | py::array::forcecast>;
using PixelArray = py::array_t<uint8_t, 0>;  // any strides, and never a converted copy

// Releases the GIL. At exit, Python ends a daemon thread that reacquires the GIL by unwinding its stack, which would
// abort the process here and free Python objects without the GIL. Such a thread sleeps until the process ends.
class WithoutGil {
 public:
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }

 private:
  PyThreadState* const state_ = PyEval_SaveThread();
};

auto call_without_gil(auto function) {
  const WithoutGil released;
  return function();
}

inline ImageView view_rgb(const PixelArray& pixels) {
  if (pixels.ndim() != 3 || pixels.shape(2) != 3 || !pixels.size() ||
      std::max(pixels.shape(0), pixels.shape(1)) > INT_MAX / 4)
    throw py::value_error("pixels must be a uint8 array of shape (height, width, 3), and not empty");
  return {pixels.data(),     int(pixels.shape(0)), int(pixels.shape(1)),
          pixels.strides(0), pixels.strides(1),    pixels.strides(2)};
}

inline PixelArray to_array(const ImageView& image) {
  PixelArray pixels({image.height, image.width, 3});
  for (int y = 0; y < image.height; ++y) copy_row(image, y, pixels.mutable_data(y), 3);
  return pixels;
}

// Specialized for each struct that has a Python counterpart.
template <class T>
T convert(py::handle source) {
  if constexpr (requires(T items) { items.emplace_back(); }) {
    T items;
    for (const py::handle item : source) items.push_back(convert<typename T::value_type>(item));
    return items;
  } else {
    return source.cast<T>();
  }
}

// Converts to the type that it initializes.
struct Converter {
  py::handle source;

  template <class T>
  operator T() const {
    return convert<T>(source);
  }
};

// A designated initializer from the attribute of `source` that has the same name.
#define FIELD(name) \
  .name = Converter { py::object(source.attr(#name)) }

}  // namespace dffdm
