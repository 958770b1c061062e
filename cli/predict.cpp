#include "predict.hpp"

#include <fmt/ranges.h>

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

}  // namespace

void predict(const PredictCommand& options) {
  const Device device = chosen_device(options.device);
  const std::vector<Prediction> predictions =
      Predictor(options.run, device)(options.inputs, {.batch_size = options.batch});
  if (options.json) {
    Json list = Json::array();
    for (const Prediction& prediction : predictions) list.push_back(json_of(prediction));
    return print_json({{"device", device.name()}, {"predictions", std::move(list)}});
  }
  for (const Prediction& prediction : predictions) {
    fmt::print("{}\t{}{}\n", prediction.input, label_of(prediction),
               prediction.values.empty() ? fmt::format("\t{:.4f}", prediction.probability) : "");
  }
}

}  // namespace ferry::cli
