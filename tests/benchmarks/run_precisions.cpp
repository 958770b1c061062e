// Runs an imported model and its gradient in each precision, for
// scripts/peers/check_transformers.py.
//
//     run_precisions MODEL.onnx INPUTS.safetensors RESULTS.safetensors DEVICE
//
// INPUTS has the model's inputs by name, and "emphasis", by which the first output is multiplied
// and summed. RESULTS gets "PRECISION/eager/NAME" and "PRECISION/compiled/NAME" in f32, where NAME
// is "output", or the name of a parameter for its gradient.

#include <ferry/ferry.hpp>
#include <iostream>

using namespace ferry;

namespace {

struct Precision {
  const char* name;
  DType weights, autocast;
};

OnnxModel cast(const OnnxModel& model, DType dtype) {
  return dtype == DType::f16 ? f16(model) : dtype == DType::bf16 ? bf16(model) : model;
}

std::vector<std::string> parameter_names(const OnnxModel& model) {
  std::vector<std::string> names;
  const detail::Fields fields(model);
  for (const detail::Field& field : fields.list()) {
    if (field.param != nullptr) names.push_back(field.path);
  }
  return names;
}

void run(const OnnxModel& loaded, const NamedTensors& given, const Device& device,
         const Precision& precision, NamedTensors& results) {
  const OnnxModel model = cast(loaded, precision.weights);
  const std::vector<std::string> names = parameter_names(model);
  const Tensor emphasis = given.at("emphasis").to(device);
  const auto step = [&](const std::vector<Tensor>& inputs) {
    const auto forward = [&] {
      const Autocast autocast(precision.autocast);
      const Tensor y = model.run(inputs)[0];
      return std::pair(sum(y * emphasis), y);
    };
    const auto [value, gradients] = with_gradient(forward, model);
    std::vector<Tensor> all = {value.second};
    for (const std::string& name : names) all.push_back(gradients[model.param(name)]);
    return all;
  };
  std::vector<Tensor> inputs;
  for (const OnnxPort& port : model.inputs()) inputs.push_back(given.at(port.name).to(device));
  for (const bool is_compiled : {false, true}) {
    const std::vector<Tensor> all = is_compiled ? compile(step)(inputs) : step(inputs);
    const std::string prefix = precision.name + std::string(is_compiled ? "/compiled/" : "/eager/");
    for (size_t i = 0; i < all.size(); ++i) {
      results[prefix + (i == 0 ? "output" : names[i - 1])] = cpu(f32(all[i]));
    }
  }
}

}  // namespace

int main(int count, char** words) try {
  if (count != 5) throw Error("usage: run_precisions MODEL INPUTS RESULTS DEVICE");
  const Device device(words[4]);
  const OnnxModel model = to(load_onnx(words[1]), device);
  const NamedTensors given = read_safetensors(words[2]);
  NamedTensors results;
  for (const Precision& precision :
       {Precision{"f32", DType::f32, DType::f32}, Precision{"f16", DType::f16, DType::f32},
        Precision{"bf16", DType::bf16, DType::f32},
        Precision{"autocast-f16", DType::f32, DType::f16},
        Precision{"autocast-bf16", DType::f32, DType::bf16}}) {
    run(model, given, device, precision, results);
  }
  write_safetensors(words[3], results);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
