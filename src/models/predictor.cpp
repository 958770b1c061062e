#include "ferry/predictor.hpp"

#include <filesystem>

#include "base/format.hpp"
#include "ferry/activations.hpp"
#include "ferry/compile.hpp"
#include "ferry/data_loader.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/labels.hpp"
#include "ferry/parameters.hpp"
#include "ferry/reductions.hpp"
#include "formats/safetensors.hpp"
#include "formats/saving.hpp"
#include "models/networks.hpp"

namespace ferry {
namespace {

Predictor trained(std::string path, const Device& device) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    path = std::filesystem::path(path) / "model.safetensors";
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

/// `outputs`: [n, outputs], on the CPU.
std::vector<Prediction> interpret(const Tensor& outputs, const Preprocessing& preprocessing) {
  std::vector<Prediction> predictions(outputs.size(0));
  if (preprocessing.task() == Task::regression) {
    const auto values = original_targets(outputs, preprocessing).to_vector<double>();
    for (size_t i = 0; i < values.size(); ++i) {
      predictions[i / outputs.size(1)].values.push_back(values[i]);
    }
    return predictions;
  }
  const std::vector<std::string> labels = one_cold(outputs, preprocessing.classes);
  const auto probabilities = max(softmax(f64(outputs)), {.axis = 1}).to_vector<double>();
  for (size_t i = 0; i < predictions.size(); ++i) {
    predictions[i] = {.label = labels[i], .probability = probabilities[i]};
  }
  return predictions;
}

}  // namespace

Predictor::Predictor(const Chain& model, Preprocessing preprocessing)
    : model_(model), preprocessing_(std::move(preprocessing)), compiled_(compile(model)) {}

Predictor::Predictor(const std::string& path, const Device& device)
    : Predictor(trained(path, device)) {}

std::vector<Prediction> Predictor::operator()(const std::vector<std::string>& paths,
                                              const PredictOptions& options) const {
  const Dataset inputs = open_inputs(paths, preprocessing_);
  const DataLoader batches(inputs, {.batch_size = options.batch_size, .seed = 0});
  std::vector<Prediction> predictions;
  for (const Batch& batch : to(batches, get_device(model_))) {
    const Tensor outputs = cpu(compiled_(batch.x));
    const Shape expected = {batch.x.size(0), preprocessing_.outputs()};
    if (outputs.shape() != expected) {
      throw ShapeError(fmt::format("Predictor: expected the model to give {}, found {}.", expected,
                                   outputs.shape()));
    }
    const auto finite = sum(isfinite(outputs), {.axis = 1}).to_vector<int64_t>();
    std::vector<Prediction> fresh = interpret(outputs, preprocessing_);
    for (size_t i = 0; i < fresh.size(); ++i) {
      fresh[i].input = obs_name(inputs, std::ssize(predictions));
      if (finite[i] != expected[1]) {
        throw Error(fmt::format(
            "The model's output for {} is not finite. Check that input for NaN and huge values.",
            fresh[i].input));
      }
      predictions.push_back(std::move(fresh[i]));
    }
  }
  return predictions;
}

}  // namespace ferry
