#include "predict.hpp"

#include <fmt/ranges.h>

#include <cstdio>

#include "base/faults.hpp"
#include "ferry/predictor.hpp"
#include "output.hpp"
#include "training.hpp"

namespace ferry::cli {
namespace {

std::string label_of(const Prediction& prediction) {
  if (prediction.values.empty()) return prediction.label;
  return fmt::format("{:.7g}", fmt::join(prediction.values, " "));
}

Json json_of(const Prediction& prediction) {
  Json json = {{"input", prediction.input}, {"label", label_of(prediction)}, {"probability", {}}};
  if (prediction.values.empty()) {
    json["probability"] = prediction.probability;
  } else {
    json["values"] = prediction.values;
  }
  return json;
}

void print_line(const Prediction& prediction) {
  fmt::print("{}\t{}{}\n", core::printable(prediction.input), core::printable(label_of(prediction)),
             prediction.values.empty() ? fmt::format("\t{:.4f}", prediction.probability) : "");
}

}  // namespace

void predict(const PredictCommand& options) {
  const Device device = chosen_device(options.device);
  std::vector<std::string> faults;
  const auto note = [&](const FileError& error) { faults.emplace_back(error.what()); };
  const std::vector<Prediction> predictions = Predictor(options.run, device)(
      options.inputs, {.batch_size = options.batch, .on_error = note});
  if (!options.json) {
    for (const Prediction& prediction : predictions) print_line(prediction);
  } else if (!predictions.empty()) {
    Json list = Json::array();
    for (const Prediction& prediction : predictions) list.push_back(json_of(prediction));
    print_json({{"device", device.name()}, {"predictions", std::move(list)}, {"errors", faults}});
  }
  if (faults.empty()) return;
  // Where both streams go to one place, the errors come last.
  std::fflush(stdout);
  throw core::all_faults(faults, "inputs have no prediction");
}

}  // namespace ferry::cli
