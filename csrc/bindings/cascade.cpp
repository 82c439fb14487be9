// Python bindings of the cascade and the landmark estimator. dffdm/_native/cascade.pyi has the signatures.
#include "bindings/fields.hpp"
#include "bindings/image_input.hpp"
#include "bindings/settings.hpp"
#include "suppression_api.h"

namespace dffdm {
namespace {

ImageView view_planned_image(const Cascade& cascade, py::handle pixels) {
  const ImageView image = view_image(pixels);
  if (image.width != cascade.plan.width || image.height != cascade.plan.height)
    throw py::value_error("the image does not have the plan's width and height");
  return image;
}

py::dict to_fields(const Cascade& cascade, const Faces& faces) {
  const bool has_landmarks = cascade.plan.proposal_passes[0].network.has_landmarks;
  return write_fields(faces, {}, [=](auto name) { return name != "turns" && (has_landmarks || name != "landmarks"); });
}

py::dict add_details(const LandmarkEstimator& estimator, py::dict fields, const std::vector<Details>& details) {
  return write_fields(details, fields, [&](auto name) {
    if (name == "irises" || name == "eye_gaze") return estimator.settings.eyes.has_value();
    return name != "blendshapes" || estimator.has_blendshapes;
  });
}

std::vector<Details> estimate_all(const LandmarkEstimator& estimator, const ImageView& image, const Faces& faces) {
  std::vector<Details> details;
  for (const Face& face : faces) details.push_back(estimator.estimate(image, face));
  return details;
}

py::dict propose(const Cascade& cascade, py::handle pixels) {
  return to_fields(cascade, cascade.propose(view_planned_image(cascade, pixels)));
}

py::dict refine(const Cascade& cascade, py::handle pixels, const py::dict& fields) {
  return to_fields(cascade, cascade.refine(view_planned_image(cascade, pixels), read_fields<Face>(fields)));
}

py::dict suppress(const Cascade& cascade, const py::dict& fields) {
  return to_fields(cascade, cascade.suppress(read_fields<Face>(fields)));
}

py::dict detect(const Cascade& cascade, py::handle pixels, const std::optional<const LandmarkEstimator*> estimator) {
  const ImageView image = view_planned_image(cascade, pixels);
  Faces faces;
  std::vector<Details> details;
  call_without_gil([&] {
    faces = cascade.suppress(cascade.refine(image, cascade.propose(image)));
    if (estimator) details = estimate_all(**estimator, image, faces);
  });
  return estimator ? add_details(**estimator, to_fields(cascade, faces), details) : to_fields(cascade, faces);
}

py::dict estimate(const LandmarkEstimator& estimator, py::handle pixels, const py::dict& fields) {
  const ImageView image = view_image(pixels);
  const Faces faces = read_fields<Face>(fields);
  const auto details = call_without_gil([&] { return estimate_all(estimator, image, faces); });
  return add_details(estimator, fields.attr("copy")(), details);
}

py::dict track(const LandmarkEstimator& estimator, py::handle pixels, const py::dict& fields) {
  const ImageView image = view_image(pixels);
  Faces faces = read_fields<Face>(fields);
  std::vector<Details> details = read_fields<Details>(fields);
  call_without_gil([&] {
    for (size_t i = 0; i < faces.size(); ++i) details[i] = estimator.track(image, faces[i], details[i].points);
  });
  const bool has_landmarks = fields.contains("landmarks");
  const auto is_updated = [=](auto name) {
    return name == "unclipped_boxes" || (has_landmarks && name == "landmarks");
  };
  return add_details(estimator, write_fields(faces, fields.attr("copy")(), is_updated), details);
}

}  // namespace

PYBIND11_MODULE(cascade, module) {
  py::module_::import("dffdm._native.engine");  // registers Network
  if (import_dffdm___native__suppression() < 0) throw py::error_already_set();

  py::class_<LandmarkEstimator>(module, "LandmarkEstimator")
      .def(py::init([](py::handle backend, py::handle eye_backend, py::handle settings, bool has_blendshapes, int isa) {
             return LandmarkEstimator{
                 .backend = Converter{backend},
                 .eye_backend = eye_backend.is_none() ? nullptr : convert<std::shared_ptr<const Network>>(eye_backend),
                 .settings = Converter{settings},
                 .has_blendshapes = has_blendshapes,
                 .isa = isa};
           }),
           py::keep_alive<1, 2>(), py::keep_alive<1, 3>())
      .def("estimate", estimate)
      .def("track", track);
  py::class_<Cascade>(module, "Cascade")
      .def(py::init([](py::handle plan, int isa) {
             return new Cascade(convert<CascadePlan>(plan), isa, {run_weighted_nms, run_containment_nms});
           }),
           py::keep_alive<1, 2>())
      .def("propose", propose)
      .def("refine", refine)
      .def("suppress", suppress)
      .def("detect", detect);
}

}  // namespace dffdm
