#include "train/settings.hpp"

#include <algorithm>
#include <filesystem>

#include "base/format.hpp"
#include "base/json.hpp"
#include "descriptions/training.hpp"

namespace ferry::runs {
namespace {

using core::Json;
using core::to_text;

enum class OnResume { stays, may_change };

template <class Visit>
void each_setting(TrainRunOptions& options, const Visit& visit) {
  using enum OnResume;
  // The files may have moved. Whether they hold the same data is checked once they are open.
  visit("DATA", options.data, may_change);
  visit("--test", options.test, may_change);
  visit("--label", options.label, may_change);
  visit("--ignore", options.ignore, may_change);
  visit("--keep", options.keep, may_change);
  visit("--decimal", options.decimal, may_change);
  visit("--dates", options.dates, may_change);
  visit("--task", options.task, may_change);
  visit("--size", options.size, stays);
  visit("--augment", options.augment, stays);
  visit("--lora", options.lora, stays);
  // A language model is files too.
  visit("--model", options.model, options.lora > 0 ? may_change : stays);
  visit("--hidden", options.hidden, stays);
  visit("--weights", options.weights, may_change);
  visit("--epochs", options.epochs, may_change);
  visit("--batch", options.batch, stays);
  visit("--optimiser", options.optimiser, stays);
  visit("--lr", options.lr, may_change);
  visit("--weight-decay", options.weight_decay, stays);
  visit("--schedule", options.schedule, stays);
  visit("--average", options.average, stays);
  visit("--validation", options.validation, stays);
  visit("--dtype", options.dtype, stays);
  visit("--seed", options.seed, stays);
  visit("--deterministic", options.deterministic, may_change);
  visit("--quantize", options.quantize, stays);
}

/// What a checkpoint that does not name a setting was trained with.
const Json& implied_settings() {
  static const Json settings = {{"--weights", ""},
                                {"--keep", Json::array()},
                                {"--dates", ""},
                                {"--hidden", Json::array()},
                                {"--optimiser", "adam"},
                                {"--weight-decay", 0},
                                {"--schedule", "constant"},
                                {"--average", false},
                                {"--validation", false},
                                {"--lora", 0},
                                {"--quantize", ""}};
  return settings;
}

template <class T>
Json json_of(const T& value) {
  return value;
}

template <class T>
Json json_of(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

template <class T>
void read(const Json& json, T& value) {
  json.get_to(value);
}

template <class T>
void read(const Json& json, std::optional<T>& value) {
  if (!json.is_null()) value = json.get<T>();
}

void check_word(const char* option, const std::string& word) {
  const std::vector<std::string> words = words_for(option);
  if (word.empty() || std::ranges::find(words, word) != words.end()) return;
  throw Error(
      fmt::format("{}: expected one of {}, found '{}'.", option, fmt::join(words, " "), word));
}

void check_number(const char* option, double number) {
  if (std::isfinite(number) && number >= 0) return;
  throw Error(fmt::format("{}: expected a finite number from 0, found {}.", option, number));
}

TrainRunOptions with_absolute_paths(TrainRunOptions options) {
  std::error_code unreadable;
  // Otherwise it is a table's column.
  const bool label_is_path = std::filesystem::path(options.label).has_extension() &&
                             std::filesystem::is_regular_file(options.label, unreadable);
  for (std::string* path : {&options.data, &options.test, &options.weights, &options.label}) {
    if (path->empty() || (path == &options.label && !label_is_path)) continue;
    *path = std::filesystem::absolute(*path);
  }
  if (options.lora > 0) options.model = lasting_name(options.model);
  return options;
}

/// Fills in the options that were not given, and calls `on_change` for each of the others that
/// differs from its setting.
template <class OnChange>
TrainRunOptions merged(TrainRunOptions options, const std::string& settings,
                       const std::string& source, const OnChange& on_change) {
  try {
    Json saved = Json::parse(settings);
    for (const auto& [name, value] : implied_settings().items()) saved.emplace(name, Json(value));
    each_setting(options, [&]<class T>(const char* name, T& value, OnResume rule) {
      const Json& earlier = saved.at(name);
      if (value == T()) {
        read(earlier, value);
      } else if (json_of(value) != earlier) {
        on_change(name, rule, earlier, json_of(value));
      }
    });
  } catch (const Json::exception& error) {
    throw FileError(fmt::format("{} has corrupt settings: {}", source, error.what()));
  }
  return options;
}

}  // namespace

std::string lasting_name(const std::string& model) {
  std::error_code absent;
  const std::filesystem::path folder = std::filesystem::canonical(model, absent);
  return absent ? model : folder.string();
}

void check_options(const TrainRunOptions& options) {
  check_word("--decimal", options.decimal);
  check_word("--dates", options.dates);
  check_word("--task", options.task);
  for (const std::string& change : options.augment) check_word("--augment", change);
  // A run that is resumed may turn out to be a language model's.
  if (options.lora == 0 && !options.resume) check_word("--model", options.model);
  check_number("--lora", options.lora);
  check_word("--quantize", options.quantize);
  if (options.lora == 0 && !options.resume && !options.quantize.empty())
    throw Error("--quantize is for a language model, with --lora.");
  if (options.lora == 0 && !options.resume && options.data.ends_with(".jsonl"))
    throw Error("JSON Lines are for fine-tuning a language model. Add --model MODEL --lora RANK.");
  check_word("--optimiser", options.optimiser);
  check_word("--schedule", options.schedule);
  check_word("--dtype", options.dtype);
  check_number("--size", options.size);
  for (const int64_t size : options.hidden) check_number("--hidden", size);
  check_number("--epochs", options.epochs);
  check_number("--batch", options.batch);
  check_number("--lr", options.lr.value_or(0));
  check_number("--weight-decay", options.weight_decay.value_or(0));
  if (options.hidden.size() > 1 && std::ranges::count(options.hidden, 0) > 0)
    throw Error("--hidden: expected sizes from 1, or only 0 for a linear model.");
}

std::string settings_text(const TrainRunOptions& options) {
  TrainRunOptions kept = with_absolute_paths(options);
  Json settings;
  each_setting(kept, [&](const char* name, const auto& value, OnResume) {
    settings[name] = json_of(value);
  });
  return to_text(settings);
}

TrainRunOptions with_settings(TrainRunOptions options, const std::string& settings,
                              const std::string& checkpoint) {
  const auto check = [&](const char* name, OnResume rule, const Json& earlier, const Json& value) {
    if (rule == OnResume::may_change) return;
    throw Error(fmt::format(
        "{0} is from a run with {1} {2}, not {3}. Leave {1} out to resume that run, or start "
        "another{4}.",
        checkpoint, name, to_text(earlier), to_text(value),
        Json::parse(settings).value("--lora", 0) > 0 ? "" : " from its model with --weights"));
  };
  return merged(std::move(options), settings, checkpoint, check);
}

TrainRunOptions with_started_settings(TrainRunOptions options, const std::string& settings,
                                      const std::string& folder) {
  return merged(std::move(options), settings, folder, [](const auto&...) {});
}

int count_differences(const TrainRunOptions& options, const std::string& settings,
                      const std::string& folder) {
  int count = 0;
  merged(with_absolute_paths(options), settings, folder, [&](const auto&...) { ++count; });
  return count;
}

}  // namespace ferry::runs
