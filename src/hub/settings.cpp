#include "hub/settings.hpp"

#include <algorithm>
#include <charconv>
#include <fstream>

#include "ferry/error.hpp"
#include "io/text.hpp"
#include "platform/environment.hpp"

namespace ferry::hub {
namespace {

namespace fs = std::filesystem;

std::string first_set(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    if (std::string value = core::environment(variable); !value.empty()) return value;
  }
  return {};
}

bool is_true(std::string_view given) {
  const std::string value = lower_case(given);
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

/// The path that one of the variables holds, or else `name` in `folder` if that is known.
fs::path path_from(std::initializer_list<const char*> variables, const fs::path& folder,
                   const char* name) {
  const std::string given = first_set(variables);
  if (given.empty()) return folder.empty() ? folder : folder / name;
  // No shell expands a tilde in a service's or a container's settings.
  const bool is_in_home = given == "~" || given.starts_with("~/");
  return is_in_home ? core::environment("HOME") + given.substr(1) : given;
}

int seconds_from(const char* variable) {
  constexpr int usual = 10, day = 24 * 60 * 60;
  const std::string text = core::environment(variable);
  int64_t seconds = 0;
  std::from_chars(text.data(), text.data() + text.size(), seconds);
  return seconds > 0 ? static_cast<int>(std::min<int64_t>(seconds, day)) : usual;
}

void read_token(const fs::path& home, Settings& settings) {
  if (is_true(core::environment("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return;
  for (const char* variable : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    settings.token = core::environment(variable);
    settings.token_source = variable;
    if (!settings.token.empty()) break;
  }
  if (settings.token.empty()) {
    settings.token_source = path_from({"HF_TOKEN_PATH"}, home, "token");
    std::ifstream(settings.token_source) >> settings.token;
  }
  // A line break would start another header.
  std::erase_if(settings.token, [](unsigned char c) { return c <= ' '; });
}

}  // namespace

Settings settings_from_environment() {
  const fs::path caches = path_from({"XDG_CACHE_HOME"}, core::environment("HOME"), ".cache");
  const fs::path home = path_from({"HF_HOME"}, caches, "huggingface");
  Settings settings;
  std::error_code error;
  settings.cache =
      fs::absolute(path_from({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home, "hub"), error);
  if (error) throw FileError("There is no folder in which to keep models. Set HF_HOME to one.");
  settings.endpoint = core::environment("HF_ENDPOINT");
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  if (settings.endpoint.empty()) settings.endpoint = "https://huggingface.co";
  settings.is_offline = is_true(first_set({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  settings.asking_seconds = seconds_from("HF_HUB_ETAG_TIMEOUT");
  settings.download_seconds = seconds_from("HF_HUB_DOWNLOAD_TIMEOUT");
  read_token(home, settings);
  return settings;
}

}  // namespace ferry::hub
