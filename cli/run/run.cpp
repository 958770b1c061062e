#include "run.hpp"

#include <algorithm>

#include "../output.hpp"
#include "../profile.hpp"
#include "../timing.hpp"
#include "base/format.hpp"
#include "descriptions/ports.hpp"
#include "descriptions/training.hpp"
#include "ferry/ferry.hpp"
#include "platform/files.hpp"

namespace ferry::cli {
namespace {

void describe(const OnnxModel& model, bool json) {
  const int64_t count = parameter_count(model);
  if (json) {
    return print_json({{"inputs", json_of(model.inputs())},
                       {"optional_inputs", json_of(model.optional_inputs())},
                       {"outputs", json_of(model.outputs())},
                       {"parameters", count}});
  }
  for (const OnnxPort& port : model.inputs()) fmt::print("input   {}\n", to_string(port));
  for (const OnnxPort& port : model.optional_inputs())
    fmt::print("input   {}, optional\n", to_string(port));
  for (const OnnxPort& port : model.outputs()) fmt::print("output  {}\n", to_string(port));
  fmt::print("{} parameters\n", count);
}

Tensor read_tensor(const std::string& path) {
  return core::InputFile(path).start(6) == "\x93NUMPY" ? read_npy(path) : read_onnx_tensor(path);
}

/// A name may hold "=" too, so the model's own names say where it ends.
size_t name_length(const std::string& argument, const OnnxModel& model) {
  size_t length = argument.find('=');
  for (const std::vector<OnnxPort>* ports : {&model.inputs(), &model.optional_inputs()}) {
    for (const OnnxPort& port : *ports) {
      if (argument.starts_with(port.name + "=")) length = std::max(length, port.name.size());
    }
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

/// An optional input may decide a size.
bool compiles_whole(const OnnxModel& model, const NamedTensors& inputs) {
  return model.can_compile() && inputs.size() == model.inputs().size();
}

/// A run that leaves its results in `outputs`. A model that cannot be compiled whole compiles its
/// pieces by itself.
std::function<void()> compiled_run(const OnnxModel& model, const NamedTensors& inputs,
                                   NpzMembers& outputs) {
  const auto run = [&](const NamedTensors& given) { return outputs_of(model, given); };
  if (!compiles_whole(model, inputs)) return [&, run] { outputs = run(inputs); };
  return [&, compiled = compile_pure(run)] { outputs = compiled(inputs); };
}

}  // namespace

void run_model(const RunOptions& options) {
  if (core::is_folder(options.model)) {
    throw FileError(
        fmt::format("{} is a folder, not an ONNX file. For a run's folder use ferry predict, and "
                    "for a language model ferry generate or ferry embed.",
                    options.model));
  }
  OnnxModel model = load_onnx(options.model, {options.outputs});
  if (options.inputs.empty() && options.out.empty() && !options.time && !options.profile) {
    return describe(model, options.json);
  }
  const Device device = runs::chosen_device(options.device);
  if (const auto dtype = runs::chosen_dtype(options.dtype))
    model = detail::with_cast_cells(model, *dtype);
  model = to(model, device);
  const NamedTensors inputs = read_inputs(options, model, device);

  NpzMembers outputs;
  Json result = {{"device", device.name()}, {"outputs", Json::array()}};
  const std::function<void()> run = compiled_run(model, inputs, outputs);
  if (options.time) {
    const Timing timing = time_step(run, device);
    result.update({{"mode", compiles_whole(model, inputs) ? "compiled" : "in pieces"},
                   {"ms", timing.ms},
                   {"spread_ms", timing.spread_ms},
                   {"first_step_s", timing.first_step_s}});
  }
  if (options.profile) result["profile"] = profile_of(run);
  if (!options.time && !options.profile) outputs = outputs_of(model, inputs);
  if (!options.out.empty()) write_npz(options.out, outputs);

  for (const auto& [name, y] : outputs) {
    const std::vector<int64_t> shape(y.shape().begin(), y.shape().end());
    result["outputs"].push_back(
        {{"name", name}, {"dtype", to_string(y.dtype())}, {"shape", shape}});
    if (options.json) continue;
    const bool shows_values = options.out.empty() && !options.time && !options.profile;
    fmt::print("{}: {}\n", name,
               shows_values ? to_string(y) : fmt::format("{} {}", y.dtype(), y.shape()));
  }
  if (options.json) return print_json(result);
  if (options.time) fmt::print("{} ms on {}\n", result["ms"].get<double>(), device.name());
}

}  // namespace ferry::cli
