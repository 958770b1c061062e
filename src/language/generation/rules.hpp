#pragma once

#include "ferry/generation.hpp"
#include "io/settings_file.hpp"
#include "language/generation/sampling.hpp"

namespace ferry::language {

/// How to choose tokens, and when to end.
struct Rules {
  Sampling sampling;
  int64_t max_tokens;
  int64_t max_length;  ///< With the prompt.
  std::vector<int64_t> end_ids;
  std::vector<std::string> stop;
};

/// The options, and for those that are unset the model's settings. Throws at a value that is out of
/// range, and at a setting that ferry does not implement.
Rules rules_from(const GenerateOptions& options, const SettingsFile& settings);

}  // namespace ferry::language
