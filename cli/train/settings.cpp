#include "settings.hpp"

#include <fmt/format.h>

#include <filesystem>

#include "../output.hpp"
#include "ferry/error.hpp"

namespace ferry::cli {
namespace {

enum class OnResume { stays, may_change };

template <class Visit>
void each_setting(TrainOptions& options, const Visit& visit) {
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
  visit("--model", options.model, stays);
  visit("--weights", options.weights, may_change);
  visit("--epochs", options.epochs, may_change);
  visit("--batch", options.batch, stays);
  visit("--lr", options.lr, may_change);
  visit("--dtype", options.dtype, stays);
  visit("--seed", options.seed, stays);
  visit("--deterministic", options.deterministic, may_change);
}

TrainOptions with_absolute_paths(TrainOptions options) {
  std::error_code unreadable;
  // Otherwise it is a table's column.
  const bool label_is_path = std::filesystem::path(options.label).has_extension() &&
                             std::filesystem::is_regular_file(options.label, unreadable);
  for (std::string* path : {&options.data, &options.test, &options.weights, &options.label}) {
    if (path->empty() || (path == &options.label && !label_is_path)) continue;
    *path = std::filesystem::absolute(*path);
  }
  return options;
}

/// Fills in the options that were not given, and calls `on_change` for each of the others that
/// differs from its setting.
template <class OnChange>
TrainOptions merged(TrainOptions options, const std::string& settings, const std::string& source,
                    const OnChange& on_change) {
  try {
    Json saved = Json::parse(settings);
    // A checkpoint need not name these.
    saved.emplace("--weights", "");
    saved.emplace("--keep", Json::array());
    saved.emplace("--dates", "");
    each_setting(options, [&](const char* name, auto& value, OnResume rule) {
      const Json& earlier = saved.at(name);
      if (!options.given.contains(name)) {
        earlier.get_to(value);
      } else if (Json(value) != earlier) {
        on_change(name, rule, earlier, Json(value));
      }
    });
  } catch (const Json::exception& error) {
    throw FileError(fmt::format("{} has corrupt settings: {}", source, error.what()));
  }
  return options;
}

}  // namespace

std::string settings_text(const TrainOptions& options) {
  TrainOptions kept = with_absolute_paths(options);
  Json settings;
  each_setting(kept,
               [&](const char* name, const auto& value, OnResume) { settings[name] = value; });
  return to_text(settings);
}

TrainOptions with_settings(TrainOptions options, const std::string& settings,
                           const std::string& checkpoint) {
  const auto check = [&](const char* name, OnResume rule, const Json& earlier, const Json& value) {
    if (rule == OnResume::may_change) return;
    throw Error(fmt::format(
        "{0} is from a run with {1} {2}, not {3}. Leave {1} out to resume that run, or start "
        "another from its model with --weights.",
        checkpoint, name, to_text(earlier), to_text(value)));
  };
  return merged(std::move(options), settings, checkpoint, check);
}

TrainOptions with_started_settings(TrainOptions options, const std::string& settings,
                                   const std::string& folder) {
  return merged(std::move(options), settings, folder, [](const auto&...) {});
}

int count_differences(const TrainOptions& options, const std::string& settings,
                      const std::string& folder) {
  int count = 0;
  merged(with_absolute_paths(options), settings, folder, [&](const auto&...) { ++count; });
  return count;
}

}  // namespace ferry::cli
