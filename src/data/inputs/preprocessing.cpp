#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/format.hpp"
#include "data/inputs/inputs.hpp"
#include "data/rendering.hpp"
#include "data/tables/features.hpp"

namespace ferry {
namespace {

using Json = nlohmann::json;

/// In the order of InputKind.
constexpr std::string_view kind_names[] = {"images", "array", "table"};
/// In the order of ColumnKind.
constexpr std::string_view column_kind_names[] = {"number", "boolean", "category", "date"};

/// Version 1 does not state its version, and lacks `encodings`, `left_out` and `value_range`.
constexpr int version = 2;

void require(bool holds, const char* what) {
  if (!holds) throw Error(fmt::format("Preprocessing: expected {}.", what));
}

template <class Kind>
Kind kind_in(const Json& json, std::span<const std::string_view> names) {
  const auto name = std::ranges::find(names, json.at("kind").get<std::string>());
  if (name == names.end()) throw Error("its kind is unknown.");
  return static_cast<Kind>(name - names.begin());
}

/// Without the members that have their defaults, as a table may have many thousands of columns.
Json json_of(const ColumnEncoding& encoding) {
  Json json = {{"kind", column_kind_names[static_cast<int>(encoding.kind)]}};
  if (encoding.marks_missing) json["marks_missing"] = true;
  if (!encoding.categories.empty()) json["categories"] = encoding.categories;
  if (!encoding.unit.empty()) json["unit"] = encoding.unit;
  if (encoding.has_time) json["has_time"] = true;
  if (encoding.day_first) json["day_first"] = *encoding.day_first;
  if (encoding.first_year != ColumnEncoding().first_year) json["first_year"] = encoding.first_year;
  return json;
}

ColumnEncoding encoding_from(const Json& json) {
  ColumnEncoding encoding = {.kind = kind_in<ColumnKind>(json, column_kind_names),
                             .marks_missing = json.value("marks_missing", false),
                             .categories = json.value("categories", std::vector<std::string>()),
                             .unit = json.value("unit", ""),
                             .has_time = json.value("has_time", false)};
  if (json.contains("day_first")) encoding.day_first = json.at("day_first").get<bool>();
  encoding.first_year = json.value("first_year", encoding.first_year);
  return encoding;
}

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
  Preprocessing result = {.kind = kind_in<InputKind>(json, kind_names)};
  const Json& sizes = json.at("shape");
  if (!std::ranges::all_of(sizes, &Json::is_number_integer)) throw Error("its shape is not sizes.");
  result.shape = sizes.get<std::vector<int64_t>>();
  result.decimal = json.at("decimal").get<std::string>()[0];
  each_plain_member(result, [&](const char* name, auto& member) { json.at(name).get_to(member); });
  if (json.contains("version")) {
    for (const Json& encoding : json.at("encodings"))
      result.encodings.push_back(encoding_from(encoding));
    json.at("left_out").get_to(result.left_out);
    json.at("value_range").get_to(result.value_range);
  }
  result.ignore_alpha = json.value("ignore_alpha", result.kind == InputKind::images);
  result.is_binary = json.value("is_binary", false);
  // Version 1 took its mark whatever the delimiter.
  result.has_odd_decimal =
      json.value("has_odd_decimal", !json.contains("version") && result.decimal != 0);
  check_preprocessing(result);
  return result;
}

}  // namespace

void check_feature_counts(const Preprocessing& p) {
  require(p.encodings.empty() || p.encodings.size() == p.columns.size(),
          "an encoding for each column, or none");
  int64_t features = 0;
  for (size_t i = 0; i < p.columns.size(); ++i) features += feature_count(encoding_of(p, i));
  require(p.kind == InputKind::table ? p.shape == Shape{features} : p.columns.empty(),
          "columns that give each input of a table, and none otherwise");
  require(
      p.mean.size() == p.deviation.size() && (p.mean.empty() || std::ssize(p.mean) == p.shape[0]),
      "a mean and a deviation for each channel or feature, or none");
}

void check_preprocessing(const Preprocessing& p) {
  require(p.shape.rank() > 0 && p.shape.rank() < Shape::max_rank && p.shape.elements() > 0,
          "the shape of a sample");
  if (p.kind == InputKind::images) {
    require(p.shape.rank() == 3, "images of [channels, height, width]");
    check_window_options("Preprocessing", p.resizes ? Shape{p.shape[1], p.shape[2]} : Shape{},
                         p.crop, {});
  } else {
    require(p.crop == 1 && !p.resizes, "only images to be cropped or resized");
  }
  check_feature_counts(p);
  for (const ColumnEncoding& encoding : p.encodings) {
    require(encoding.categories.empty() == (encoding.kind != ColumnKind::category),
            "categories for each column of them, and none otherwise");
    require(std::abs(static_cast<int64_t>(encoding.first_year)) < 10000,
            "a first year of up to four digits");
  }
  require(standardises(p.mean, p.deviation), "finite means, and deviations above 0");
  require(standardises(p.target_mean, p.target_deviation),
          "a mean and a deviation above 0 for each target");
  require(p.value_range.empty() || p.value_range.size() == 2, "a range of two values, or none");
  require(p.decimal == 0 || p.decimal == '.' || p.decimal == ',', "the decimal mark '.' or ','");
}

std::string to_string(const Preprocessing& preprocessing) {
  Json json = {{"version", version},
               {"encodings", Json::array()},
               {"left_out", preprocessing.left_out},
               {"value_range", preprocessing.value_range},
               {"kind", kind_names[static_cast<int>(preprocessing.kind)]},
               {"shape", std::vector(preprocessing.shape.begin(), preprocessing.shape.end())},
               {"decimal", std::string(preprocessing.decimal == 0 ? 0 : 1, preprocessing.decimal)}};
  each_plain_member(preprocessing,
                    [&](const char* name, const auto& member) { json[name] = member; });
  for (const ColumnEncoding& encoding : preprocessing.encodings)
    json["encodings"].push_back(json_of(encoding));
  json["ignore_alpha"] = preprocessing.ignore_alpha;
  if (preprocessing.is_binary) json["is_binary"] = true;
  if (preprocessing.has_odd_decimal) json["has_odd_decimal"] = true;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Preprocessing parse_preprocessing(const std::string& text) {
  const auto refusal = [](const std::exception& error) {
    return FileError(fmt::format("The saved preprocessing is corrupt: {}", error.what()));
  };
  try {
    const Json json = Json::parse(text);
    if (!json.contains("version") || json.at("version") == version) return from_json(json);
  } catch (const Json::exception& error) {
    throw refusal(error);
  } catch (const Error& error) {
    throw refusal(error);
  }
  throw FileError("The saved preprocessing is from a later release of ferry. Upgrade to open it.");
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
