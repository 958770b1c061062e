#include <algorithm>

#include "base/dtypes.hpp"
#include "base/format.hpp"
#include "base/json.hpp"
#include "data/tables/features.hpp"
#include "descriptions/ports.hpp"
#include "descriptions/predictions.hpp"
#include "descriptions/training.hpp"
#include "ferry/compile.hpp"
#include "ferry/moving.hpp"
#include "ferry/parameters.hpp"
#include "ferry/predictor.hpp"
#include "options.hpp"
#include "platform/files.hpp"
#include "status.hpp"
#include "tensor/dlpack.hpp"
#include "tensors.hpp"

using namespace ferry;
using c::attempt;
using c::attempt_computing;
using c::not_null;
using c::texts_in;
using Tensors = std::vector<Tensor>;

struct ferry_model {
  Device device;
  std::vector<OnnxPort> inputs, outputs;
  std::vector<std::string> classes, columns;
  /// It takes tensors on any device.
  std::function<Tensors(const Tensors&)> run;
  std::optional<OnnxModel> onnx = {};
  bool is_cast = false;
  core::Json encodings = core::Json::array();
  std::optional<Predictor> predictor = {};
  std::string description = {};
};

namespace {

struct LoadOptions {
  std::string device;
  std::optional<DType> dtype = {};
  OnnxOptions onnx = {};
};

LoadOptions load_options_in(const char* text) {
  const SettingsFile given =
      c::object_of("The options", text != nullptr ? text : "{}", {"device", "dtype", "outputs"});
  return {given.word("device", "auto"),
          runs::chosen_dtype(given.word("dtype", "")),
          {given.words("outputs")}};
}

/// Callers read the outputs by their description, and NumPy has no bf16, so a cast stays inside.
Tensors as_declared(Tensors outputs, const std::vector<OnnxPort>& ports) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const DType found = outputs[i].dtype();
    const DType wanted = ports[i].dtype.value_or(core::is_half(found) ? DType::f32 : found);
    if (is_floating(found) && is_floating(wanted)) outputs[i] = outputs[i].to(wanted);
  }
  return outputs;
}

ferry_model onnx_model(const std::string& path, const Device& device, const LoadOptions& options) {
  OnnxModel model = load_onnx(path, options.onnx);
  const bool is_cast = options.dtype.has_value();
  if (is_cast) model = detail::with_cast_cells(model, *options.dtype);
  model = to(model, device);
  std::function<Tensors(const Tensors&)> run = [model, is_cast](const Tensors& x) {
    return is_cast ? as_declared(model.run(x), model.outputs()) : model.run(x);
  };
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
          model,
          is_cast};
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
          false,
          core::Json::parse(to_string(data)).at("encodings"),
          predictor};
}

void load(const char* path, const LoadOptions& options, ferry_model** model) {
  const std::string file = not_null(path, "path");
  not_null(model, "model");
  const Device device = runs::chosen_device(options.device);
  const bool is_trained = core::is_folder(file) || file.ends_with(".safetensors");
  if (is_trained && (options.dtype || !options.onnx.outputs.empty())) {
    throw Error(fmt::format("Cannot choose the {} of {}: it is not an ONNX file.",
                            options.dtype ? "dtype" : "outputs", file));
  }
  ferry_model loaded = is_trained ? trained_model(file, device) : onnx_model(file, device, options);
  loaded.description =
      core::to_text({{"device", device.name()},
                     {"inputs", json_of(loaded.inputs)},
                     {"optional_inputs", json_of(loaded.onnx ? loaded.onnx->optional_inputs()
                                                             : std::vector<OnnxPort>())},
                     {"outputs", json_of(loaded.outputs)},
                     {"classes", loaded.classes},
                     {"columns", loaded.columns},
                     {"encodings", loaded.encodings}});
  *model = new ferry_model(std::move(loaded));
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
    return model.is_cast ? as_declared(std::move(all), model.outputs) : all;
  }
  all.resize(model.inputs.size());
  for (const auto& [name, x] : given) all[place_of(name, model.inputs, "input")] = x;
  for (const OnnxPort& port : model.inputs) {
    if (!given.contains(port.name))
      throw ShapeError(fmt::format("The input {} is missing.", port.name));
  }
  return model.run(all);
}

Tensors run_chosen(const ferry_model* model, const char* const* input_names, const Tensors& inputs,
                   const char* const* output_names, size_t output_count) {
  not_null(model, "model");
  std::vector<size_t> places;
  for (const std::string& name : texts_in(output_names, output_count, "output_names"))
    places.push_back(place_of(name, model->outputs, "output"));
  NamedTensors given;
  for (const std::string& name : texts_in(input_names, inputs.size(), "input_names")) {
    if (!given.try_emplace(name, inputs[given.size()]).second)
      throw ShapeError(fmt::format("The input {} is given twice.", name));
  }
  const Tensors all = run_named(*model, std::move(given));
  Tensors chosen;
  for (const size_t place : places) chosen.push_back(all[place]);
  return chosen;
}

template <class Managed>
Tensors borrowed_all(const Managed* const* inputs, size_t count) {
  Tensors all;
  for (size_t i = 0; i < count; ++i)
    all.push_back(c::borrowed(*not_null(not_null(inputs, "inputs")[i], "inputs[i]")));
  return all;
}

Device first_device(const Tensors& inputs) {
  return inputs.empty() ? Device() : inputs[0].device();
}

/// The CPU if there is none.
Device device_of_first_on_cuda(const DLManagedTensorVersioned* const* inputs, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const DLManagedTensorVersioned& x = *not_null(not_null(inputs, "inputs")[i], "inputs[i]");
    if (x.version.major == core::dlpack_version.major && x.dl_tensor.device.device_type == kDLCUDA)
      return device_from(x.dl_tensor.device);
  }
  return {};
}

/// The CPU if no input is on a GPU.
Device shared_gpu(const Tensors& inputs) {
  Device gpu;
  for (const Tensor& x : inputs) {
    if (gpu == Device()) gpu = x.device();
    if (x.device() == gpu || x.device() == Device()) continue;
    throw DeviceError(fmt::format("The inputs are on both {} and {}. Move them to one GPU.",
                                  gpu.name(), x.device().name()));
  }
  return gpu;
}

}  // namespace

ferry_status ferry_model_load(const char* path, const char* device, ferry_model** model) {
  return attempt_computing([&] { load(path, {device != nullptr ? device : "auto"}, model); });
}

ferry_status ferry_model_load_with(const char* path, const char* options, ferry_model** model) {
  return attempt_computing(
      [&] { load(path, c::read_argument([&] { return load_options_in(options); }), model); });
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
  return attempt_computing([&] {
    not_null(model, "model");
    not_null(outputs, "outputs");
    if (input_count != model->inputs.size() || output_count > model->outputs.size()) {
      throw ShapeError(fmt::format("The model has {} input(s) and {} output(s), not {} and {}.",
                                   model->inputs.size(), model->outputs.size(), input_count,
                                   output_count));
    }
    const Tensors given = borrowed_all(inputs, input_count);
    const Tensors results = model->run(given);
    c::hand_over(std::span(results).first(output_count), first_device(given), outputs);
  });
}

ferry_status ferry_model_run_named(const ferry_model* model, const char* const* input_names,
                                   const DLManagedTensor* const* inputs, size_t input_count,
                                   const char* const* output_names, DLManagedTensor** outputs,
                                   size_t output_count) {
  return attempt_computing([&] {
    not_null(outputs, "outputs");
    const Tensors given = borrowed_all(inputs, input_count);
    c::hand_over(run_chosen(model, input_names, given, output_names, output_count),
                 first_device(given), outputs);
  });
}

ferry_status ferry_model_run_versioned(const ferry_model* model, const char* const* input_names,
                                       const DLManagedTensorVersioned* const* inputs,
                                       size_t input_count, const char* const* output_names,
                                       DLManagedTensorVersioned** outputs, size_t output_count,
                                       void* stream) {
  return attempt_computing([&] {
    not_null(outputs, "outputs");
    // First, since giving an input back waits for the GPU, and that would spoil a capture.
    c::follow(device_of_first_on_cuda(inputs, input_count), stream);
    const Tensors given = borrowed_all(inputs, input_count);
    const Device home = shared_gpu(given);
    c::hand_over(run_chosen(model, input_names, given, output_names, output_count), home, stream,
                 outputs);
  });
}

ferry_status ferry_model_predict(const ferry_model* model, const char* const* paths, size_t count,
                                 size_t top, const char** json) {
  return attempt_computing([&] {
    not_null(json, "json");
    if (!not_null(model, "model")->predictor)
      throw Error("An ONNX file does not say how to read its inputs from files. Run it on arrays.");
    const PredictOptions options = {.top = static_cast<int64_t>(std::min<size_t>(top, INT64_MAX))};
    thread_local std::string text;
    std::vector<Prediction> predictions;
    if (count > 0) predictions = (*model->predictor)(texts_in(paths, count, "paths"), options);
    text = core::to_text(json_of(predictions));
    *json = text.c_str();
  });
}

void ferry_model_interrupt(const ferry_model* model) {
  if (model != nullptr && model->onnx) model->onnx->interrupt();
}
