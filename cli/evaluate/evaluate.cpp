#include "evaluate.hpp"

#include <fmt/format.h>

#include <filesystem>

#include "../language/model.hpp"
#include "../scores.hpp"

namespace ferry::cli {
namespace {

namespace fs = std::filesystem;

/// The hub is not asked about a run whose name was mistyped.
bool is_language_model(const fs::path& run, const fs::path& data) {
  std::error_code unreadable;
  const auto exists = [&](const fs::path& path) { return fs::exists(path, unreadable); };
  if (exists(run / "adapter_config.json")) return true;
  if (exists(run)) return exists(run / "config.json") && !exists(run / "checkpoint.safetensors");
  if (data.extension() == ".txt" || data.extension() == ".jsonl") return true;
  return run.has_parent_path() && run.is_relative() && !exists(*run.begin()) &&
         fs::is_regular_file(data, unreadable) && data.extension() != ".csv";
}

void evaluate_text(const EvaluateCommand& command) {
  const LanguageModel model =
      load({command.run, command.dtype, command.quantize, command.options.device});
  const PerplexityScore score = measure_perplexity(model, command.data);
  if (!command.json)
    return print_line(
        fmt::format("perplexity {:.4f} on {} tokens", score.perplexity, score.tokens));
  print_json({{"samples", score.samples},
              {"tokens", score.tokens},
              {"loss", score.loss},
              {"perplexity", score.perplexity},
              {"device", model.device().name()}});
}

}  // namespace

void evaluate(const EvaluateCommand& command) {
  if (is_language_model(command.run, command.data)) return evaluate_text(command);
  if (!command.dtype.empty() || !command.quantize.empty())
    throw Error("--dtype and --quantize are for a language model, and " + command.run +
                " is none.");
  const RunEvaluation found = evaluate_run(command.run, command.data, command.options);
  if (command.json) {
    const auto figures = [&](const RunScore& score) {
      Json json = {{"samples", score.samples}};
      add_score(json, "", score, found.task);
      return json;
    };
    Json result = figures(found.all);
    result["unseen"] = found.unseen ? figures(*found.unseen) : Json();
    result["device"] = found.device.name();
    return print_json(result);
  }
  print_line(fmt::format("{} on {} samples", score_text(found.all, found.task), found.all.samples));
  if (!found.unseen || found.unseen->samples == 0 || found.unseen->samples == found.all.samples)
    return;
  print_line(fmt::format("{} on the {} that the model has not seen",
                         score_text(*found.unseen, found.task), found.unseen->samples));
}

}  // namespace ferry::cli
