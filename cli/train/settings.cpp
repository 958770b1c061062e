#include "settings.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "../output.hpp"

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
  visit("--decimal", options.decimal, may_change);
  visit("--task", options.task, may_change);
  visit("--size", options.size, stays);
  visit("--augment", options.augment, stays);
  visit("--model", options.model, stays);
  visit("--epochs", options.epochs, may_change);
  visit("--batch", options.batch, stays);
  visit("--lr", options.lr, may_change);
  visit("--dtype", options.dtype, stays);
  visit("--seed", options.seed, stays);
  visit("--deterministic", options.deterministic, may_change);
}

}  // namespace

std::string settings_text(const TrainOptions& options) {
  TrainOptions kept = options;
  for (std::string* path : {&kept.data, &kept.test}) {
    if (!path->empty()) *path = std::filesystem::absolute(*path);
  }
  Json settings;
  each_setting(kept,
               [&](const char* name, const auto& value, OnResume) { settings[name] = value; });
  return to_text(settings);
}

TrainOptions with_settings(TrainOptions options, const std::string& settings,
                           const std::string& checkpoint) {
  try {
    const Json saved = Json::parse(settings);
    each_setting(options, [&](const char* name, auto& value, OnResume rule) {
      const Json& earlier = saved.at(name);
      if (!options.given.contains(name)) {
        earlier.get_to(value);
      } else if (rule == OnResume::stays && Json(value) != earlier) {
        throw Error(fmt::format(
            "{0} is from a run with {1} {2}, not {3}. Leave {1} out to resume that run, or start "
            "another from its model with --weights.",
            checkpoint, name, to_text(earlier), to_text(value)));
      }
    });
  } catch (const Json::exception& error) {
    throw FileError(fmt::format("{} has corrupt settings: {}", checkpoint, error.what()));
  }
  return options;
}

}  // namespace ferry::cli
