#include "run.hpp"

#include <algorithm>

#include "../output.hpp"
#include "../timing.hpp"
#include "base/format.hpp"
#include "descriptions/ports.hpp"
#include "descriptions/training.hpp"
#include "ferry/ferry.hpp"
#include "platform/files.hpp"

namespace ferry::cli {
namespace {

using Tensors = std::vector<Tensor>;

void describe(const OnnxModel& model, bool json) {
  const int64_t count = parameter_count(model);
  if (json) {
    return print_json({{"inputs", json_of(model.inputs())},
                       {"outputs", json_of(model.outputs())},
                       {"parameters", count}});
  }
  for (const OnnxPort& port : model.inputs()) fmt::print("input   {}\n", to_string(port));
  for (const OnnxPort& port : model.outputs()) fmt::print("output  {}\n", to_string(port));
  fmt::print("{} parameters\n", count);
}

Tensor read_tensor(const std::string& path) {
  return core::InputFile(path).start(6) == "\x93NUMPY" ? read_npy(path) : read_onnx_tensor(path);
}

/// A name may hold "=" too, so the model's own names say where it ends.
size_t name_length(const std::string& argument, const OnnxModel& model) {
  size_t length = argument.find('=');
  for (const OnnxPort& port : model.inputs()) {
    if (argument.starts_with(port.name + "=")) length = std::max(length, port.name.size());
  }
  return length;
}

NamedTensors read_inputs(const RunOptions& options, const OnnxModel& model, const Device& device) {
  NamedTensors inputs;
  for (const std::string& argument : options.inputs) {
    const std::string name = argument.substr(0, name_length(argument, model));
    if (inputs.contains(name)) throw Error(fmt::format("The input {} is given twice.", name));
    inputs[name] = read_tensor(argument.substr(name.size() + 1)).to(device);
  }
  return inputs;
}

/// The outputs, each name once, in the model's order.
NpzMembers outputs_of(const OnnxModel& model, const NamedTensors& inputs) {
  NamedTensors named = model.run_named(inputs);
  NpzMembers outputs;
  for (const OnnxPort& port : model.outputs()) {
    if (auto found = named.extract(port.name)) outputs.emplace_back(port.name, found.mapped());
  }
  return outputs;
}

/// Gives the timing, and leaves in `outputs` those of the very code that was timed.
Timing timed(const OnnxModel& model, const NamedTensors& inputs, const Device& device,
             NpzMembers& outputs) {
  if (!model.can_compile()) return time_step([&] { outputs = outputs_of(model, inputs); }, device);
  const auto body = [&](const Tensors& placeholders) {
    NamedTensors named;
    for (const auto& [name, tensor] : inputs) named.emplace(name, placeholders[named.size()]);
    outputs = outputs_of(model, named);
    Tensors results;
    for (const auto& [name, result] : outputs) results.push_back(result);
    return results;
  };
  Tensors arguments, results;
  for (const auto& [name, tensor] : inputs) arguments.push_back(tensor);
  const auto compiled = compile(body);
  const Timing timing = time_step([&] { results = compiled(arguments); }, device);
  for (size_t i = 0; i < results.size(); ++i) outputs[i].second = results[i];
  return timing;
}

}  // namespace

void run_model(const RunOptions& options) {
  OnnxModel model = load_onnx(options.model);
  if (options.inputs.empty() && options.out.empty() && !options.time) {
    return describe(model, options.json);
  }
  const Device device = runs::chosen_device(options.device);
  model = to(model, device);
  const NamedTensors inputs = read_inputs(options, model, device);

  NpzMembers outputs;
  Json result = {{"device", device.name()}, {"outputs", Json::array()}};
  if (options.time) {
    const Timing timing = timed(model, inputs, device, outputs);
    result.update({{"mode", model.can_compile() ? "compiled" : "eager"},
                   {"ms", timing.ms},
                   {"spread_ms", timing.spread_ms},
                   {"first_step_s", timing.first_step_s}});
  } else {
    outputs = outputs_of(model, inputs);
  }
  if (!options.out.empty()) write_npz(options.out, outputs);

  for (const auto& [name, y] : outputs) {
    const std::vector<int64_t> shape(y.shape().begin(), y.shape().end());
    result["outputs"].push_back(
        {{"name", name}, {"dtype", to_string(y.dtype())}, {"shape", shape}});
    if (options.json) continue;
    const bool shows_values = options.out.empty() && !options.time;
    fmt::print("{}: {}\n", name,
               shows_values ? to_string(y) : fmt::format("{} {}", y.dtype(), y.shape()));
  }
  if (options.json) return print_json(result);
  if (options.time) fmt::print("{} ms on {}\n", result["ms"].get<double>(), device.name());
}

}  // namespace ferry::cli
