// Converts structs to and from the named arrays of `Faces`.
#pragma once

#include <cstring>

#include "bindings/python.hpp"
#include "cascade/landmark_estimator.hpp"

namespace dffdm {

using Shape = std::vector<py::ssize_t>;

// Each overload calls visit(name, address, shape) for each field.
void for_each_field(Face& face, auto visit) {
  visit("unclipped_boxes", &face.min, Shape{4});
  visit("scores", &face.score, Shape{});
  visit("landmarks", &face.landmarks, Shape{5, 2});
  visit("turns", &face.rotation, Shape{});
}

void for_each_field(Details& details, auto visit) {
  visit("points", &details.points, Shape{68, 2});
  visit("poses", &details.pose, Shape{3});
  visit("eyes_open", &details.eyes_open, Shape{2});
  visit("mouth_open", &details.mouth_open, Shape{});
  visit("presence", &details.presence, Shape{});
  visit("sharpness", &details.sharpness, Shape{});
  visit("blendshapes", &details.blendshapes, Shape{52});
  visit("irises", &details.irises, Shape{2, 2});
  visit("eye_gaze", &details.eye_gaze, Shape{2});
}

// Calls visit(name, offset in Item, shape for `count` items) for each field.
template <class Item>
void for_each_array(size_t count, auto visit) {
  Item item;
  for_each_field(item, [&](const char* name, const void* address, Shape shape) {
    shape.insert(shape.begin(), count);
    visit(name, static_cast<const char*>(address) - reinterpret_cast<const char*>(&item), shape);
  });
}

// Adds the fields whose names satisfy `predicate`, and returns `fields`.
template <class Item>
py::dict write_fields(const std::vector<Item>& items, py::dict fields, auto predicate) {
  for_each_array<Item>(items.size(), [&](const char* name, ptrdiff_t offset, const Shape& shape) {
    if (!predicate(std::string_view(name))) return;
    PackedFloats field(shape);
    for (size_t i = 0; i < items.size(); ++i)
      std::memcpy(field.mutable_data(i), reinterpret_cast<const char*>(&items[i]) + offset, field.strides(0));
    fields[name] = field;
  });
  return fields;
}

// A field that is missing is 0.
template <class Item>
std::vector<Item> read_fields(const py::dict& fields) {
  std::vector<Item> items(py::len(fields["scores"]));
  for_each_array<Item>(items.size(), [&](const char* name, ptrdiff_t offset, const Shape& shape) {
    if (!fields.contains(name)) return;
    const auto field = fields[name].cast<PackedFloats>();
    if (!std::equal(shape.begin(), shape.end(), field.shape(), field.shape() + field.ndim()))
      throw py::value_error(std::string("the faces' ") + name + " have the wrong shape");
    for (size_t i = 0; i < items.size(); ++i)
      std::memcpy(reinterpret_cast<char*>(&items[i]) + offset, field.data(i), field.nbytes() / items.size());
  });
  return items;
}

}  // namespace dffdm
