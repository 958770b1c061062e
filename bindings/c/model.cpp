#include <dlpack/dlpack.h>

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "base/format.hpp"
#include "base/json.hpp"
#include "data/tables/features.hpp"
#include "descriptions/ports.hpp"
#include "ferry/compile.hpp"
#include "ferry/dlpack.hpp"
#include "ferry/moving.hpp"
#include "ferry/predictor.hpp"
#include "status.hpp"
#include "tensor/apply.hpp"

using namespace ferry;
using c::attempt;
using c::not_null;
using Tensors = std::vector<Tensor>;

struct ferry_model {
  Device device;
  std::vector<OnnxPort> inputs, outputs;
  std::vector<std::string> classes, columns;
  /// It takes tensors on any device.
  std::function<Tensors(const Tensors&)> run;
  std::optional<OnnxModel> onnx = {};
  core::Json encodings = core::Json::array();
  std::string description = {};
};

namespace {

ferry_model onnx_model(const std::string& path, const Device& device, const OnnxOptions& options) {
  const OnnxModel model = to(load_onnx(path, options), device);
  std::function<Tensors(const Tensors&)> run = [model](const Tensors& x) { return model.run(x); };
  if (model.can_compile()) run = compile_pure(run);
  return {device,
          model.inputs(),
          model.outputs(),
          {},
          {},
          [=](Tensors inputs) {
            for (Tensor& x : inputs) x = x.to(device);
            return run(inputs);
          },
          model};
}

OnnxPort batches_of(const char* name, const Shape& sample) {
  std::vector<OnnxAxis> axes = {{.name = "batch"}};
  for (const int64_t size : sample) axes.push_back({size});
  return {name, DType::f32, axes};
}

ferry_model trained_model(const std::string& path, const Device& device) {
  const Predictor predictor(path, device);
  const Preprocessing& data = predictor.preprocessing();
  const char* output = data.task() == TaskKind::regression ? "values" : "probabilities";
  return {device,
          {batches_of("samples", given_shape(data))},
          {batches_of(output, {data.outputs()})},
          data.classes,
          data.columns,
          [=](const Tensors& inputs) { return Tensors{predictor.outputs(inputs[0])}; },
          std::nullopt,
          core::Json::parse(to_string(data)).at("encodings")};
}

/// It must be gone before the caller has its memory back.
Tensor borrowed(const DLManagedTensor& given) {
  auto loan = std::make_unique<DLManagedTensor>(
      DLManagedTensor{given.dl_tensor, nullptr, [](DLManagedTensor* self) { delete self; }});
  Tensor x = from_dlpack(loan.get());
  std::ignore = loan.release();
  return x;
}

/// A result that is a view of an input or a weight, or is in another order, is copied.
Tensor as_output(const Tensor& y, const Device& device) {
  const bool is_own = y.elements() > 0 && layout_of(y) == core::row_major_layout(y.shape()) &&
                      Internals::is_sole_owner(y);
  return (is_own ? y : copy_in_order(y, core::row_major_order(y.rank()))).to(device);
}

/// It sets no output unless it can set all.
void hand_over(const Tensors& all, std::span<const size_t> chosen, const Device& home,
               DLManagedTensor** outputs) {
  using Shared = std::unique_ptr<DLManagedTensor, void (*)(DLManagedTensor*)>;
  std::vector<Shared> results;
  for (const size_t place : chosen) {
    DLManagedTensor* shared = to_dlpack(as_output(all[place], home));
    results.push_back(Shared(shared, shared->deleter));
  }
  for (Shared& result : results) *outputs++ = result.release();
}

std::vector<std::string> names_in(const char* const* names, size_t count, const char* what) {
  std::vector<std::string> all;
  for (size_t i = 0; i < count; ++i) all.emplace_back(not_null(not_null(names, what)[i], what));
  return all;
}

size_t place_of(const std::string& name, const std::vector<OnnxPort>& ports, const char* kind) {
  const auto found = std::ranges::find(ports, name, &OnnxPort::name);
  if (found != ports.end()) return found - ports.begin();
  std::vector<std::string> names(ports.size());
  std::ranges::transform(ports, names.begin(), &OnnxPort::name);
  throw ShapeError(
      fmt::format("The model has no {} {}. It has: {}.", kind, name, fmt::join(names, ", ")));
}

/// Every output.
Tensors run_named(const ferry_model& model, NamedTensors given) {
  const auto is_optional = [&](const OnnxPort& port) { return given.contains(port.name); };
  Tensors all;
  if (model.onnx && std::ranges::any_of(model.onnx->optional_inputs(), is_optional)) {
    for (auto& [name, x] : given) x = x.to(model.device);
    const NamedTensors results = model.onnx->run_named(given);
    for (const OnnxPort& port : model.outputs) all.push_back(results.at(port.name));
    return all;
  }
  all.resize(model.inputs.size());
  for (const auto& [name, x] : given) all[place_of(name, model.inputs, "input")] = x;
  for (const OnnxPort& port : model.inputs) {
    if (!given.contains(port.name))
      throw ShapeError(fmt::format("The input {} is missing.", port.name));
  }
  return model.run(all);
}

}  // namespace

ferry_status ferry_model_load(const char* path, const char* device, ferry_model** model) {
  return ferry_model_load_outputs(path, device, nullptr, 0, model);
}

ferry_status ferry_model_load_outputs(const char* path, const char* device,
                                      const char* const* output_names, size_t output_count,
                                      ferry_model** model) {
  return attempt([&] {
    const std::string file = not_null(path, "path");
    not_null(model, "model");
    const OnnxOptions options = {names_in(output_names, output_count, "output_names")};
    const bool is_auto = device == nullptr || device == std::string_view("auto");
    const Device place = is_auto ? gpu_device() : Device(device);
    std::error_code unreadable;
    const bool is_trained =
        std::filesystem::is_directory(file, unreadable) || file.ends_with(".safetensors");
    if (is_trained && output_count > 0)
      throw Error(fmt::format("Cannot choose the outputs of {}: it is not an ONNX file.", file));
    ferry_model loaded = is_trained ? trained_model(file, place) : onnx_model(file, place, options);
    loaded.description =
        core::to_text({{"device", place.name()},
                       {"inputs", json_of(loaded.inputs)},
                       {"optional_inputs", json_of(loaded.onnx ? loaded.onnx->optional_inputs()
                                                               : std::vector<OnnxPort>())},
                       {"outputs", json_of(loaded.outputs)},
                       {"classes", loaded.classes},
                       {"columns", loaded.columns},
                       {"encodings", loaded.encodings}});
    *model = new ferry_model(std::move(loaded));
  });
}

void ferry_model_free(ferry_model* model) { delete model; }

size_t ferry_model_input_count(const ferry_model* model) {
  return model != nullptr ? model->inputs.size() : 0;
}

size_t ferry_model_output_count(const ferry_model* model) {
  return model != nullptr ? model->outputs.size() : 0;
}

ferry_status ferry_model_describe(const ferry_model* model, const char** json) {
  return attempt([&] { *not_null(json, "json") = not_null(model, "model")->description.c_str(); });
}

ferry_status ferry_model_run(const ferry_model* model, const DLManagedTensor* const* inputs,
                             size_t input_count, DLManagedTensor** outputs, size_t output_count) {
  return attempt([&] {
    not_null(model, "model");
    not_null(outputs, "outputs");
    if (input_count != model->inputs.size() || output_count > model->outputs.size()) {
      throw ShapeError(fmt::format("The model has {} input(s) and {} output(s), not {} and {}.",
                                   model->inputs.size(), model->outputs.size(), input_count,
                                   output_count));
    }
    Tensors given;
    for (size_t i = 0; i < input_count; ++i) {
      given.push_back(borrowed(*not_null(not_null(inputs, "inputs")[i], "inputs[i]")));
    }
    std::vector<size_t> chosen(output_count);
    std::iota(chosen.begin(), chosen.end(), 0);
    hand_over(model->run(given), chosen, given.empty() ? Device() : given[0].device(), outputs);
  });
}

ferry_status ferry_model_run_named(const ferry_model* model, const char* const* input_names,
                                   const DLManagedTensor* const* inputs, size_t input_count,
                                   const char* const* output_names, DLManagedTensor** outputs,
                                   size_t output_count) {
  return attempt([&] {
    not_null(model, "model");
    not_null(outputs, "outputs");
    std::vector<size_t> chosen;
    for (const std::string& name : names_in(output_names, output_count, "output_names"))
      chosen.push_back(place_of(name, model->outputs, "output"));
    NamedTensors given;
    Device home;
    for (const std::string& name : names_in(input_names, input_count, "input_names")) {
      if (given.contains(name)) throw ShapeError(fmt::format("The input {} is given twice.", name));
      const Tensor x = borrowed(*not_null(not_null(inputs, "inputs")[given.size()], "inputs[i]"));
      if (given.empty()) home = x.device();
      given[name] = x;
    }
    hand_over(run_named(*model, given), chosen, home, outputs);
  });
}

void ferry_model_interrupt(const ferry_model* model) {
  if (model != nullptr && model->onnx) model->onnx->interrupt();
}
