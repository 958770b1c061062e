#pragma once

#include "../progress.hpp"
#include "descriptions/language.hpp"

namespace ferry::cli {

/// A language model, in the options' words.
struct ModelChoice {
  std::string name, dtype, quantize;
  std::string device = "auto";
};

inline LanguageModel load(const ModelChoice& choice) {
  LanguageModelOptions options =
      language::model_options(choice.device, choice.dtype, choice.quantize);
  options.fetch.on_progress = fetch_bars();
  return load_language_model(choice.name, options);
}

}  // namespace ferry::cli
