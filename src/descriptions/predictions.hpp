#pragma once

#include <fmt/ranges.h>

#include "base/json.hpp"
#include "ferry/predictor.hpp"

namespace ferry {

/// The class, or a regression's values as text.
inline std::string label_of(const Prediction& prediction) {
  if (prediction.values.empty()) return prediction.label;
  return fmt::format("{:.7g}", fmt::join(prediction.values, " "));
}

inline core::Json json_of(const std::vector<Prediction>& predictions) {
  using core::Json;
  Json list = Json::array();
  for (const Prediction& prediction : predictions) {
    Json json = {{"input", prediction.input}, {"label", label_of(prediction)}, {"probability", {}}};
    if (prediction.values.empty()) {
      json["probability"] = prediction.probability;
    } else {
      json["values"] = prediction.values;
    }
    for (const auto& [label, probability] : prediction.top)
      json["top"].push_back({{"label", label}, {"probability", probability}});
    list.push_back(std::move(json));
  }
  return list;
}

}  // namespace ferry
