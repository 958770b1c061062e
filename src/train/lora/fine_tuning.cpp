#include "train/lora/fine_tuning.hpp"

#include "base/format.hpp"
#include "descriptions/language.hpp"
#include "ferry/checkpoint.hpp"
#include "ferry/lora.hpp"
#include "ferry/random.hpp"
#include "language/transformer.hpp"
#include "nn/adapting/layers_of.hpp"
#include "train/lora/lora_run.hpp"
#include "train/run_files.hpp"
#include "train/settings.hpp"

namespace ferry::runs {
namespace {

void check_fits(const TrainRunOptions& options) {
  if (options.data.empty() || options.model.empty())
    throw Error("--lora needs DATA, a file of JSON Lines, and a language model as --model.");
  const std::pair<const char*, bool> others[] = {
      {"--label", !options.label.empty()},   {"--ignore", !options.ignore.empty()},
      {"--keep", !options.keep.empty()},     {"--decimal", !options.decimal.empty()},
      {"--dates", !options.dates.empty()},   {"--task", !options.task.empty()},
      {"--size", options.size != 0},         {"--augment", !options.augment.empty()},
      {"--hidden", !options.hidden.empty()}, {"--weights", !options.weights.empty()}};
  for (const auto& [name, is_given] : others) {
    if (is_given) throw Error(fmt::format("{} does not go with --lora.", name));
  }
}

void choose_defaults(TrainRunOptions& options) {
  if (options.optimiser.empty()) options.optimiser = "adamw";
  // A fifth of what suits a model that starts from nothing.
  if (!options.lr) options.lr = rule_named(options.optimiser).usual_rate / 5;
  if (options.schedule.empty()) options.schedule = "constant";
  if (options.epochs == 0) options.epochs = 3;
  if (options.batch == 0) options.batch = 8;
  options.weight_decay = options.weight_decay.value_or(0);
  options.average = options.validation = false;
  options.seed = options.seed.value_or(0);
  options.deterministic = options.deterministic.value_or(false);
}

/// Decides --dtype too.
LanguageModel base_model(TrainRunOptions& options, const std::string& checkpoint,
                         const Crew& crew) {
  LanguageModelOptions loading = language::model_options(options.device, "", options.quantize);
  if (!options.dtype.empty()) loading.dtype = product_dtype(options.dtype);
  if (!checkpoint.empty()) {
    Metadata notes = read_checkpoint_notes(checkpoint);
    if (notes["hub_name"] == options.model) loading.fetch.revision = notes["hub_revision"];
  }
  loading.fetch.on_progress = [&](const FetchProgress& progress) {
    crew.tell(&RunCallbacks::on_fetch, progress);
  };
  LanguageModel model = load_language_model(options.model, loading);
  language::require_decoder(model, "be fine-tuned on text");
  if (!lora_parameters(model).empty()) {
    throw Error(
        fmt::format("{0} is an adapter. Go on with its run by --resume --out {0} --epochs N, "
                    "or start anew from its base.",
                    options.model));
  }
  if (options.dtype.empty()) options.dtype = to_string(model.dtype());
  return model;
}

/// Every Dense but the head.
std::vector<std::string> targets_in(const LanguageModel& model) {
  std::vector<std::string> paths;
  for (const auto& [path, layer] : layers_of<Dense>(detail::Fields(model))) {
    if (path != "lm_head") paths.push_back(path);
  }
  return paths;
}

}  // namespace

RunSummary fine_tune(TrainRunOptions options, const std::string& checkpoint, const Crew& crew,
                     std::unique_ptr<RunFolder>& folder) {
  check_fits(options);
  choose_defaults(options);
  if (folder && checkpoint.empty())
    folder->require_absent({"tokenizer.json", language::sentence_modules});
  const LanguageModel base = base_model(options, checkpoint, crew);
  const TextSplit data = split_text(options, base, crew);
  crew.require_same(data.digest, "their data");
  TrainRunOptions shared = options;
  shared.data = shared.test = shared.model = "";
  crew.require_same(settings_text(shared), "their options");

  seed(options.seed.value());
  const LanguageModel model = with_lora(base, {.rank = options.lora, .targets = targets_in(base)});
  test_mode(model);
  if (crew.is_leader() && !folder) {
    folder = RunFolder::numbered(name_of_runs(options));
    folder->start(settings_text(options));
  }
  if (folder) options.out = folder->folder();
  LoraRun run(model, data, options, crew, folder.get());
  if (!checkpoint.empty()) run.resume(checkpoint);
  return run.train();
}

}  // namespace ferry::runs
