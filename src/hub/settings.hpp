#pragma once

#include <filesystem>
#include <string>

namespace ferry::hub {

/// What the environment says, read as huggingface_hub reads it.
struct Settings {
  std::filesystem::path cache;  ///< Absolute.
  std::string endpoint;         ///< Without a last slash.
  std::string token;            ///< Empty if there is none.
  std::string token_source;     ///< The variable or the file.
  bool is_offline = false;
  int asking_seconds = 0, download_seconds = 0;
};

Settings settings_from_environment();

}  // namespace ferry::hub
