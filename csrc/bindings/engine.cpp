// Python bindings of the engine. dffdm/_native/engine.pyi has the signatures.
#include "engine/program.hpp"
#include "bindings/python.hpp"
#include "engine/words.hpp"
#include "lrn_api.h"
#include "simd/isa.hpp"

namespace dffdm {
namespace {

using FloatArray = py::array_t<float, 0>;

template <class T>
const T* get_data(const py::handle& array) {
  return array.is_none() ? nullptr : static_cast<const T*>(array.cast<py::array>().data());
}

Value to_value(py::handle source) {
  return {FIELD(channels),    FIELD(pixel_bytes),    FIELD(quantised),
          FIELD(margin_rows), FIELD(margin_columns), FIELD(slot)};
}

Activation to_activation(const py::handle& source) {
  const auto name = std::find(std::begin(kCurveNames), std::end(kCurveNames), source.attr("curve").cast<std::string>());
  if (name == std::end(kCurveNames)) throw py::value_error("an instruction names no activation");
  return {Curve(name - kCurveNames), source.attr("floor").cast<float>(), source.attr("ceiling").cast<float>(),
          get_data<float>(source.attr("slopes"))};
}

Instruction to_instruction(const py::handle& source, int isa) {
  const auto get_int = [&](const char* name) { return source.attr(name).cast<int>(); };
  const auto get_floats = [&](const char* name) { return get_data<float>(source.attr(name)); };
  const auto window = source.attr("window").cast<std::array<int, 6>>();
  const py::object panels = source.attr("panels");
  Layer layer = {{window[0], window[1], window[2], window[3], window[4], window[5]}, get_int("channels")};
  layer.weights = get_data<char>(source.attr("weights"));
  layer.scale = get_floats("scale"), layer.bias = get_floats("bias"), layer.constants = get_floats("constants");
  layer.panels = get_data<Panel>(panels), layer.panel_count = panels.is_none() ? 0 : py::len(panels);
  layer.activation = to_activation(source), layer.to_bytes = get_int("to_bytes");
  layer.word_order = get_data<int>(source.attr("word_order"));
  layer.groups = get_int("groups"), layer.tile = get_int("tile");
  layer.lrn = normalise_pixels, layer.isa = isa;
  const Kernel kernel = kernels_for(isa).named(source.attr("kernel").cast<std::string>());
  if (!kernel && !layer.tile) throw py::value_error("an instruction names no kernel");
  return {.kernel = kernel,
          .in = get_int("source"),
          FIELD(residual),
          .out = get_int("output"),
          .layer = layer,
          FIELD(cost)};
}

std::unique_ptr<Program> make_program(int isa, ThreadPool& pool, const py::list& python_values,
                                      const py::list& python_instructions, std::vector<int> outputs) {
  if (import_dffdm___native__lrn() < 0) throw py::error_already_set();
  std::vector<Value> values;
  std::vector<Instruction> instructions;
  for (const py::handle value : python_values) values.push_back(to_value(value));
  for (const py::handle instruction : python_instructions) instructions.push_back(to_instruction(instruction, isa));
  return std::make_unique<Program>(kernels_for(isa), pool, values, instructions, outputs);
}

template <class Load>
std::vector<FloatArray> run_plan(const Plan& plan, const py::array& input, Load load, double* seconds = nullptr) {
  const Program& program = plan.program;
  const Tensor expected = plan.shape(0);
  if (input.ndim() != 3 || input.shape(0) != expected.height || input.shape(1) != expected.width ||
      input.shape(2) != program.values[0].channels)
    throw py::value_error("the input does not have the planned shape");
  std::vector<FloatArray> results;
  std::vector<char*> destinations;
  for (const int value : program.outputs) {
    results.emplace_back(
        py::array::ShapeContainer{plan.shape(value).height, plan.shape(value).width, program.values[value].channels});
    destinations.push_back(reinterpret_cast<char*>(results.back().mutable_data()));
  }
  const WithoutGil released;
  Pass pass(plan);
  load(pass);
  pass.compute(seconds);
  for (size_t i = 0; i < destinations.size(); ++i) {
    const Tensor from = pass.tensor(program.outputs[i]);
    const size_t pixel_bytes = 4 * program.values[program.outputs[i]].channels;
    for (int y = 0; y < from.height; ++y)
      for (int x = 0; x < from.width; ++x, destinations[i] += pixel_bytes)
        std::memcpy(destinations[i], from.at(y, x), pixel_bytes);
  }
  return results;
}

std::vector<FloatArray> run_floats(const Plan& plan, const FloatArray& x, double* seconds) {
  const auto load = [&](Pass& pass) {
    pass.load(reinterpret_cast<const char*>(x.data()), x.strides(0), x.strides(1), x.strides(2));
  };
  return run_plan(plan, x, load, seconds);
}

}  // namespace

PYBIND11_MODULE(engine, module) {
  module.def("instruction_sets", [] {
    std::vector<std::pair<std::string, int>> supported;
    for (int isa = 0; isa < kIsaCount; ++isa)
      if (isa_supported(isa)) supported.emplace_back(kIsaNames[isa], isa);
    return supported;
  });
  module.def("layout", [](int isa) {
    const Kernels& kernels = kernels_for(isa);
    return std::tuple(kernels.lanes, kernels.panel_vectors, kernels.byte_zero, kernels.sums_in_shorts);
  });
  module.def("group_words", [](const py::array_t<int8_t, py::array::c_style>& weights) {
    const auto [order, quads, pairs] = group_words(weights.data(), weights.shape(0), weights.shape(1));
    return std::tuple(py::array(order.size(), order.data()), quads, pairs);
  });

  module.def("set_serial", &ThreadPool::set_serial);
  py::class_<ThreadPool>(module, "ThreadPool")
      .def(py::init<int>())
      .def_property_readonly("threads", &ThreadPool::threads);
  // The instructions own the weights.
  py::class_<Program>(module, "Program").def(py::init(&make_program), py::keep_alive<1, 3>(), py::keep_alive<1, 5>());

  py::class_<Network>(module, "Network");
  py::class_<Plan, Network>(module, "Plan")
      .def(py::init<const Program&, const std::vector<std::pair<int, int>>&>(), py::keep_alive<1, 2>())
      .def("run", [](const Plan& plan, const FloatArray& x) { return run_floats(plan, x, nullptr); })
      .def("run_pixels",
           [](const Plan& plan, const PixelArray& pixels, std::array<float, 3> mean, float gain) {
             const ImageView image = view_rgb(pixels);
             return run_plan(plan, pixels, [&](Pass& pass) { pass.load(Canvas(image), {mean, gain}); });
           })
      .def("time_instructions", [](const Plan& plan, const FloatArray& x) {
        std::vector<double> seconds(plan.program.instructions.size());
        run_floats(plan, x, seconds.data());
        return seconds;
      });
}

}  // namespace dffdm
