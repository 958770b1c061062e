#include <dlpack/dlpack.h>

#include <filesystem>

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
  core::Json encodings = core::Json::array();
  std::string description = {};
};

namespace {

ferry_model onnx_model(const std::string& path, const Device& device) {
  const OnnxModel model = to(load_onnx(path), device);
  std::function<Tensors(const Tensors&)> run = [model](const Tensors& x) { return model.run(x); };
  if (model.can_compile()) run = compile_pure(run);
  return {device, model.inputs(), model.outputs(), {}, {}, [=](Tensors inputs) {
            for (Tensor& x : inputs) x = x.to(device);
            return run(inputs);
          }};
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

/// Always a copy, since a result may be a view of an input or a weight.
Tensor as_output(const Tensor& y, const Device& device) {
  return copy_in_order(y, core::row_major_order(y.rank())).to(device);
}

}  // namespace

ferry_status ferry_model_load(const char* path, const char* device, ferry_model** model) {
  return attempt([&] {
    const std::string file = not_null(path, "path");
    not_null(model, "model");
    const bool is_auto = device == nullptr || device == std::string_view("auto");
    const Device place = is_auto ? gpu_device() : Device(device);
    std::error_code unreadable;
    const bool is_trained =
        std::filesystem::is_directory(file, unreadable) || file.ends_with(".safetensors");
    ferry_model loaded = is_trained ? trained_model(file, place) : onnx_model(file, place);
    loaded.description = core::to_text({{"device", place.name()},
                                        {"inputs", json_of(loaded.inputs)},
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
    const Device home = given.empty() ? Device() : given[0].device();

    using Shared = std::unique_ptr<DLManagedTensor, void (*)(DLManagedTensor*)>;
    std::vector<Shared> results;
    const Tensors all = model->run(given);
    for (const Tensor& y : std::span(all).first(output_count)) {
      DLManagedTensor* shared = to_dlpack(as_output(y, home));
      results.push_back(Shared(shared, shared->deleter));
    }
    for (Shared& result : results) *outputs++ = result.release();
  });
}
