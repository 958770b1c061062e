#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/format.hpp"
#include "data/inputs.hpp"
#include "data/rendering.hpp"

namespace ferry {
namespace {

using Json = nlohmann::json;

/// In the order of InputKind.
constexpr std::string_view kind_names[] = {"images", "array", "table"};

bool standardises(const std::vector<double>& mean, const std::vector<double>& deviation) {
  return mean.size() == deviation.size() &&
         std::ranges::all_of(mean, [](double m) { return std::isfinite(m); }) &&
         std::ranges::all_of(deviation, [](double d) { return d > 0 && std::isfinite(d); });
}

/// Calls `visit` with the name and the value of each member that JSON has a type for.
template <class Value, class Visit>
void each_plain_member(Value& preprocessing, const Visit& visit) {
  visit("crop", preprocessing.crop);
  visit("resizes", preprocessing.resizes);
  visit("from_bytes", preprocessing.from_bytes);
  visit("mean", preprocessing.mean);
  visit("deviation", preprocessing.deviation);
  visit("columns", preprocessing.columns);
  visit("label", preprocessing.label);
  visit("classes", preprocessing.classes);
  visit("target_mean", preprocessing.target_mean);
  visit("target_deviation", preprocessing.target_deviation);
}

Preprocessing from_json(const Json& json) {
  Preprocessing result;
  const auto* kind = std::ranges::find(kind_names, json.at("kind").get<std::string>());
  if (kind == std::end(kind_names)) throw Error("its kind is unknown.");
  result.kind = static_cast<InputKind>(kind - kind_names);
  const Json& sizes = json.at("shape");
  if (!std::ranges::all_of(sizes, &Json::is_number_integer)) throw Error("its shape is not sizes.");
  result.shape = sizes.get<std::vector<int64_t>>();
  result.decimal = json.at("decimal").get<std::string>()[0];
  each_plain_member(result, [&](const char* name, auto& member) { json.at(name).get_to(member); });
  check_preprocessing(result);
  return result;
}

}  // namespace

void check_preprocessing(const Preprocessing& p) {
  const auto require = [](bool holds, const char* what) {
    if (!holds) throw Error(fmt::format("Preprocessing: expected {}.", what));
  };
  require(p.shape.rank() > 0 && p.shape.rank() < Shape::max_rank && p.shape.elements() > 0,
          "the shape of a sample");
  if (p.kind == InputKind::images) {
    require(p.shape.rank() == 3, "images of [channels, height, width]");
    check_window_options("Preprocessing", p.resizes ? Shape{p.shape[1], p.shape[2]} : Shape{},
                         p.crop, {});
  } else {
    require(p.crop == 1 && !p.resizes, "only images to be cropped or resized");
  }
  require(p.kind == InputKind::table ? p.shape == Shape{p.columns.size()} : p.columns.empty(),
          "a column for each input of a table, and none otherwise");
  require(standardises(p.mean, p.deviation) && (p.mean.empty() || std::ssize(p.mean) == p.shape[0]),
          "a mean and a deviation above 0 for each channel or column, or none");
  require(standardises(p.target_mean, p.target_deviation),
          "a mean and a deviation above 0 for each target");
  require(p.decimal == 0 || p.decimal == '.' || p.decimal == ',', "the decimal mark '.' or ','");
}

std::string to_string(const Preprocessing& preprocessing) {
  Json json = {{"kind", kind_names[static_cast<int>(preprocessing.kind)]},
               {"shape", std::vector(preprocessing.shape.begin(), preprocessing.shape.end())},
               {"decimal", std::string(preprocessing.decimal == 0 ? 0 : 1, preprocessing.decimal)}};
  each_plain_member(preprocessing,
                    [&](const char* name, const auto& member) { json[name] = member; });
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Preprocessing parse_preprocessing(const std::string& text) {
  const auto refusal = [](const std::exception& error) {
    return FileError(fmt::format("The saved preprocessing is corrupt: {}", error.what()));
  };
  try {
    return from_json(Json::parse(text));
  } catch (const Json::exception& error) {
    throw refusal(error);
  } catch (const Error& error) {
    throw refusal(error);
  }
}

Tensor original_targets(const Tensor& y, const Preprocessing& preprocessing) {
  check_preprocessing(preprocessing);
  const auto outputs = std::ssize(preprocessing.target_mean);
  if (y.rank() != 2 || y.size(1) != outputs) {
    throw ShapeError(fmt::format("original_targets: expected a regression's [n, {}], found {}.",
                                 outputs, y.shape()));
  }
  std::vector<double> values = y.to_vector<double>();
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = values[i] * preprocessing.target_deviation[i % outputs] +
                preprocessing.target_mean[i % outputs];
  }
  return {values, y.shape()};
}

}  // namespace ferry
