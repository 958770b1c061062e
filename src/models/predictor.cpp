#include "ferry/predictor.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <span>

#include "base/faults.hpp"
#include "base/format.hpp"
#include "base/interruption.hpp"
#include "data/files/readable_inputs.hpp"
#include "data/inputs/pixel_scale.hpp"
#include "data/tables/features.hpp"
#include "descriptions/networks.hpp"
#include "ferry/activations.hpp"
#include "ferry/compile.hpp"
#include "ferry/data_loader.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/parameters.hpp"
#include "ferry/reductions.hpp"
#include "io/weights/safetensors.hpp"
#include "platform/files.hpp"
#include "saving/saving.hpp"

namespace ferry {
namespace {

Predictor trained(std::string path, const Device& device) {
  if (core::is_folder(path)) path = std::filesystem::path(path) / "model.safetensors";
  if (path.ends_with(".onnx")) {
    throw FileError(
        path + " is not a model that ferry train saved. For ONNX, use ferry run or load_onnx.");
  }
  SafetensorsFile file = read_safetensors_file(path);
  const std::optional<models::Blueprint> blueprint = models::Blueprint::from(file.metadata, path);
  if (!blueprint) {
    throw FileError(fmt::format(
        "{} is not a model that ferry train saved: it does not name its network and its "
        "preprocessing.",
        path));
  }
  Chain model = blueprint->make();
  load_values(detail::Fields(model), std::move(file.tensors), path);
  return {to(model, device), blueprint->preprocessing};
}

/// As f32, on the device that they came from or the CPU.
Tensor prepared(const Tensor& samples, const Preprocessing& preprocessing) {
  const bool are_images = preprocessing.kind == InputKind::images;
  Tensor x = are_images && samples.rank() == 3 ? unsqueeze(samples, 1) : samples;
  const Shape sample = given_shape(preprocessing);
  if (x.rank() == 0 ||
      !std::equal(x.shape().begin() + 1, x.shape().end(), sample.begin(), sample.end())) {
    throw ShapeError(
        fmt::format("Predictor: expected samples of shape {} along the first axis, found {}.",
                    sample, samples.shape()));
  }
  if (preprocessing.kind == InputKind::table) return table_features(x, preprocessing);
  const std::vector<float> whites = whites_of("The input", x, preprocessing);
  if (std::ranges::any_of(whites, [](float white) { return white != 1; })) {
    Shape by_sample = {x.size(0)};
    while (by_sample.rank() < x.rank()) by_sample.push_back(1);
    x = x / Tensor(whites, by_sample).to(x.device());
  }
  if (preprocessing.mean.empty()) return x.to(DType::f32);
  // Doubles may differ only in digits that a float does not have.
  const DType real = x.dtype() == DType::f64 || x.dtype() == DType::i64 ? DType::f64 : DType::f32;
  Shape by_channel = {sample[0]};
  while (by_channel.rank() < sample.rank()) by_channel.push_back(1);
  const auto each = [&](const std::vector<double>& values) {
    return Tensor(values, by_channel).to(x.device(), real);
  };
  return ((x - each(preprocessing.mean)) / each(preprocessing.deviation)).to(DType::f32);
}

void check_outputs(const Tensor& y, int64_t samples, const Preprocessing& preprocessing) {
  const Shape expected = {samples, preprocessing.outputs()};
  if (y.shape() == expected) return;
  throw ShapeError(
      fmt::format("Predictor: expected the model to give {}, found {}.", expected, y.shape()));
}

/// Of equally likely classes the first comes first.
std::vector<RankedClass> likeliest(std::span<const double> probabilities,
                                   const std::vector<std::string>& classes, int64_t count) {
  std::vector<std::pair<double, size_t>> order;
  for (size_t i = 0; i < classes.size(); ++i)
    order.emplace_back(std::isnan(probabilities[i]) ? 0 : -probabilities[i], i);
  const auto end = order.begin() + std::min(count, std::ssize(order));
  std::ranges::partial_sort(order, end);
  std::vector<RankedClass> ranked;
  for (auto next = order.begin(); next != end; ++next)
    ranked.push_back({classes[next->second], probabilities[next->second]});
  return ranked;
}

/// `outputs`: [n, outputs], on the CPU.
std::vector<Prediction> interpret(const Tensor& outputs, const Preprocessing& preprocessing,
                                  int64_t top) {
  std::vector<Prediction> predictions(outputs.size(0));
  if (preprocessing.task() == TaskKind::regression) {
    const auto values = original_targets(outputs, preprocessing).to_vector<double>();
    for (size_t i = 0; i < values.size(); ++i) {
      predictions[i / outputs.size(1)].values.push_back(values[i]);
    }
    return predictions;
  }
  const std::vector<std::string>& classes = preprocessing.classes;
  const auto probabilities = softmax(f64(outputs)).to_vector<double>();
  for (size_t i = 0; i < predictions.size(); ++i) {
    std::vector<RankedClass> ranked =
        likeliest(std::span(probabilities).subspan(i * classes.size(), classes.size()), classes,
                  std::max<int64_t>(top, 1));
    predictions[i] = {.label = ranked[0].label, .probability = ranked[0].probability};
    if (top > 0) predictions[i].top = std::move(ranked);
  }
  return predictions;
}

void report(const std::vector<std::string>& faults, const PredictOptions& options) {
  if (faults.empty()) return;
  if (!options.on_error) throw core::all_faults(faults, "inputs have no prediction");
  for (const std::string& fault : faults) options.on_error(FileError(fault));
}

}  // namespace

Predictor::Predictor(const Chain& model, Preprocessing preprocessing)
    : model_(model), preprocessing_(std::move(preprocessing)), compiled_(compile(model)) {}

Predictor::Predictor(const std::string& path, const Device& device)
    : Predictor(trained(path, device)) {}

Tensor Predictor::outputs(const Tensor& samples) const {
  const Device device = get_device(model_);
  const Tensor y = f32(compiled_(prepared(samples, preprocessing_).to(device)));
  check_outputs(y, samples.size(0), preprocessing_);
  if (preprocessing_.task() == TaskKind::classification) return softmax(y);
  const auto row = [&](const std::vector<double>& values) {
    return Tensor(values, {values.size()}).to(device, DType::f32);
  };
  return y * row(preprocessing_.target_deviation) + row(preprocessing_.target_mean);
}

std::vector<Prediction> Predictor::operator()(const std::vector<std::string>& paths,
                                              const PredictOptions& options) const {
  if (options.top < 0)
    throw Error(fmt::format("Predictor: expected a top of 0 or more, found {}.", options.top));
  if (options.top > 0 && preprocessing_.task() == TaskKind::regression)
    throw Error("This model is a regression, so it has no classes to rank. Leave out --top.");
  const ReadableInputs readable(paths, preprocessing_);
  std::vector<std::string> faults = readable.faults_of_paths();
  if (!readable.dataset()) {
    report(faults, options);
    return {};
  }
  const Dataset& inputs = *readable.dataset();
  const DataLoader batches(inputs, {.batch_size = options.batch_size, .seed = 0});
  std::vector<Prediction> predictions;
  int64_t index = 0;
  for (const Batch& batch : to(batches, get_device(model_))) {
    core::stop_if_interrupted();
    const Tensor outputs = cpu(compiled_(batch.x));
    check_outputs(outputs, batch.x.size(0), preprocessing_);
    const auto finite = sum(isfinite(outputs), {.axis = 1}).to_vector<int64_t>();
    std::vector<Prediction> fresh = interpret(outputs, preprocessing_, options.top);
    for (size_t i = 0; i < fresh.size(); ++i, ++index) {
      fresh[i].input = obs_name(inputs, index);
      if (const std::optional<std::string> fault = readable.fault_of(index)) {
        // A file that has changed fails all its rows alike.
        if (faults.empty() || faults.back() != *fault) faults.push_back(*fault);
      } else if (finite[i] != outputs.size(1)) {
        faults.push_back(fmt::format(
            "The model's output for {} is not finite. Check that input for NaN and huge values.",
            fresh[i].input));
      } else {
        predictions.push_back(std::move(fresh[i]));
      }
    }
  }
  report(faults, options);
  return predictions;
}

}  // namespace ferry
