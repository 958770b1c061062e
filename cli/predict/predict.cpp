#include "predict.hpp"

#include <cstdio>

#include "../output.hpp"
#include "base/faults.hpp"
#include "descriptions/predictions.hpp"
#include "descriptions/training.hpp"
#include "ferry/predictor.hpp"

namespace ferry::cli {
namespace {

std::string line_of(const Prediction& prediction) {
  std::string line = core::printable(prediction.input);
  if (!prediction.values.empty()) return line + "\t" + label_of(prediction);
  const std::vector<RankedClass> likeliest = {{prediction.label, prediction.probability}};
  for (const auto& [label, probability] : prediction.top.empty() ? likeliest : prediction.top)
    line += fmt::format("\t{}\t{:.4f}", core::printable(label), probability);
  return line;
}

}  // namespace

void predict(const PredictCommand& options) {
  const Device device = runs::chosen_device(options.device);
  std::vector<std::string> faults;
  const auto note = [&](const FileError& error) { faults.emplace_back(error.what()); };
  const std::vector<Prediction> predictions = Predictor(options.run, device)(
      options.inputs, {.batch_size = options.batch, .on_error = note, .top = options.top});
  if (!options.json) {
    for (const Prediction& prediction : predictions) fmt::print("{}\n", line_of(prediction));
  } else if (!predictions.empty()) {
    print_json(
        {{"device", device.name()}, {"predictions", json_of(predictions)}, {"errors", faults}});
  }
  if (faults.empty()) return;
  // Where both streams go to one place, the errors come last.
  std::fflush(stdout);
  throw core::all_faults(faults, "inputs have no prediction");
}

}  // namespace ferry::cli
