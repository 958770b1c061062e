#include "train/recipe.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "descriptions/training.hpp"
#include "ferry/models.hpp"
#include "platform/environment.hpp"
#include "train/noise.hpp"
#include "train/run_folder.hpp"
#include "train/settings.hpp"

namespace ferry::runs {
namespace {

using models::Blueprint;

/// The sides between which convnet suits: it pools twice, and its dense layer grows with the area.
constexpr int64_t least_convnet_side = 4, greatest_convnet_side = 64;
/// ImageNet's networks shrink an image 32 times, which would leave little of a smaller one.
constexpr int64_t least_pretrained_side = 64, imagenet_side = 224;

std::optional<Blueprint> blueprint_in(const std::string& weights) {
  if (weights.empty()) return {};
  return Blueprint::from(read_safetensors_metadata(weights), weights);
}

/// Published weights do not say how their inputs were prepared, but those for colour share a way.
bool is_for_imagenet(const TrainRunOptions& options) {
  if (options.weights.empty() || options.model.empty()) return false;
  const char* stem = models::network_named(options.model).stem;
  if (stem == nullptr) return false;
  const NamedTensors weights = read_safetensors(options.weights);
  return weights.contains(stem) && weights.at(stem).rank() == 4 && weights.at(stem).size(1) == 3;
}

DataOptions data_options(const TrainRunOptions& options) {
  const auto augments = [&](const char* name) {
    return std::ranges::find(options.augment, name) != options.augment.end();
  };
  DataOptions data = {.test = options.test, .label = options.label, .ignore = options.ignore};
  if (!options.decimal.empty()) data.decimal = options.decimal[0];
  if (options.task == "classification") data.task = TaskKind::classification;
  if (options.task == "regression") data.task = TaskKind::regression;
  data.keep = options.keep;
  if (!options.dates.empty()) data.day_first = options.dates == "day-first";
  data.seed = options.seed.value();
  if (options.size > 0) data.size = {options.size, options.size};
  data.augment = {.min_area = augments("crop") ? 0.5 : 1,
                  .shift = augments("shift") ? 0.1 : 0,
                  .flip = augments("flip")};
  return data;
}

void prepare_like(const Preprocessing& earlier, DataOptions& data) {
  data.earlier = earlier;
  if (earlier.kind != InputKind::images) return;
  if (earlier.resizes && data.size.rank() == 0) data.size = {earlier.shape[1], earlier.shape[2]};
  if (earlier.shape[0] == 1 || earlier.shape[0] == 3) data.channels = earlier.shape[0];
  data.crop = earlier.crop;
  data.ignore_alpha = earlier.ignore_alpha;
  data.mean = earlier.mean;
  data.deviation = earlier.deviation;
}

void prepare_like_imagenet(const std::string& network, DataOptions& data) {
  if (network == "vitb16" && data.size.rank() == 0) data.size = {imagenet_side, imagenet_side};
  data.channels = 3;
  data.mean = {0.485, 0.456, 0.406};
  data.deviation = {0.229, 0.224, 0.225};
}

int64_t longer_side(const Shape& image) { return std::max(image[1], image[2]); }

/// The height and width of an image whose longer side is made `side`.
Shape scaled(const Shape& image, int64_t side) {
  const auto scale = [&](int64_t length) {
    return std::max<int64_t>(1, std::llround(1.0 * length * side / longer_side(image)));
  };
  return {scale(image[1]), scale(image[2])};
}

std::string data_path(const TrainRunOptions& options) {
  return options.data.empty() ? fashion_mnist_folder() : options.data;
}

RunData data_of_run(const EarlierRun& run, const TrainRunOptions& options) {
  DataOptions wanted = data_options(options);
  prepare_like(run.blueprint.preprocessing, wanted);
  if (!wanted.task) wanted.task = run.blueprint.preprocessing.task();
  return run.same_data(LabelledFiles::open(data_path(options), wanted), options, wanted.augment);
}

/// A model of release 0.1 does not list its samples. Its checkpoint tells how they were chosen, if
/// they are still where they were, or are the data that is given now.
std::optional<Ledger> recovered_ledger(const TrainRunOptions& options) {
  const std::string checkpoint =
      std::filesystem::path(options.weights).replace_filename(RunFolder::checkpoint);
  for (const std::string& data : {std::string(), data_path(options)}) {
    try {
      const EarlierRun run(checkpoint);
      const RunData then = data_of_run(run, with_settings({.data = data, .device = options.device},
                                                          run.notes.at("settings"), checkpoint));
      return ledger_after(then.samples, then.roles, run.ledger.value_or(Ledger()));
    } catch (const Error&) {
      // It is not that data, and the caller says what follows from that.
    }
  }
  return {};
}

/// What the first weights have met. Those that `ferry train` did not save do not say.
Ledger inherited_ledger(const TrainRunOptions& options, const std::optional<Blueprint>& earlier,
                        const LabelledFiles& files, const Preprocessing& now) {
  if (!earlier) return {};
  std::optional<Ledger> ledger =
      Ledger::from(read_safetensors_metadata(options.weights), options.weights);
  if (!ledger) ledger = recovered_ledger(options);
  if (ledger) return *ledger;
  const std::vector<std::string>& classes = earlier->preprocessing.classes;
  const bool is_other_task = !classes.empty() && !now.classes.empty() &&
                             now.kind != InputKind::table &&
                             std::ranges::find_first_of(now.classes, classes) == now.classes.end();
  if (is_other_task) return {};
  // Any sample may have been learnt, in this run and in those that follow it.
  if (files.test() != nullptr) return {.entries = {}, .cutoff = 0};
  throw Error(fmt::format(
      "{} does not say which samples it was trained on, as no model of release 0.1 does, so none "
      "can be held out for testing. Name samples that it has never seen with --test, or train "
      "without --weights.",
      options.weights));
}

/// Nothing if images keep their own size.
Shape suitable_size(const TrainRunOptions& options, const Shape& own, bool is_imagenet) {
  if (is_imagenet && longer_side(own) < least_pretrained_side)
    return scaled(own, least_pretrained_side);
  if (!options.model.empty() || !options.weights.empty()) return {};
  if (longer_side(own) <= greatest_convnet_side) return {};
  const Shape size = scaled(own, greatest_convnet_side);
  return std::min(size[0], size[1]) < least_convnet_side ? Shape() : size;
}

Recipe with_new_data(const TrainRunOptions& options, const std::optional<Blueprint>& earlier) {
  DataOptions wanted = data_options(options);
  const bool is_imagenet = !earlier && is_for_imagenet(options);
  if (earlier) prepare_like(earlier->preprocessing, wanted);
  if (is_imagenet) prepare_like_imagenet(options.model, wanted);
  const LabelledFiles files = LabelledFiles::open(data_path(options), wanted);
  const Preprocessing usual = files.describe(files.usual_rows().train);
  const bool needs_size = usual.kind == InputKind::images && wanted.size.rank() == 0;
  const Ledger inherited = inherited_ledger(options, earlier, files, usual);
  RunData data = split_anew(
      files, usual, inherited, {.seed = wanted.seed, .validates = options.validation.value()},
      {wanted.augment, needs_size ? suitable_size(options, usual.shape, is_imagenet) : Shape()});
  Ledger ledger = ledger_after(data.samples, data.roles, inherited);
  return {options, std::move(data), std::move(ledger)};
}

Recipe with_same_data(const TrainRunOptions& options, const EarlierRun& run) {
  RunData data = data_of_run(run, options);
  Ledger ledger = run.ledger ? *run.ledger : ledger_after(data.samples, data.roles, {});
  return {options, std::move(data), std::move(ledger)};
}

const char* suitable_network(const Preprocessing& data) {
  if (data.kind != InputKind::images) return "mlp";
  if (std::min(data.shape[1], data.shape[2]) < least_convnet_side) return "mlp";
  return longer_side(data.shape) <= greatest_convnet_side ? "convnet" : "resnet18";
}

/// A small dataset has few steps in an epoch, so it gets smaller batches and more epochs.
void choose_duration(TrainRunOptions& options, int64_t samples) {
  constexpr int64_t large_dataset = 10'000, least_epochs = 3, most_epochs = 100;
  const int64_t samples_to_see = options.weights.empty() ? 20'000 : 5'000;
  if (options.batch == 0) options.batch = samples >= large_dataset ? 128 : 32;
  if (options.epochs == 0) {
    options.epochs =
        std::clamp((samples_to_see + samples - 1) / samples, least_epochs, most_epochs);
  }
}

/// Those that the data has no say in.
void choose_defaults(TrainRunOptions& options) {
  if (options.optimiser.empty()) options.optimiser = "adamw";
  if (!options.lr) options.lr = rule_named(options.optimiser).usual_rate;
  if (options.schedule.empty()) options.schedule = "constant";
  if (options.dtype.empty()) options.dtype = "f32";
  options.average = options.average.value_or(true);
  options.validation = options.validation.value_or(true);
  options.seed = options.seed.value_or(0);
  options.deterministic = options.deterministic.value_or(false);
}

/// A small, noisy table is learnt by heart within a few epochs, and has too few validation samples
/// to say when. So the decay goes as a prior's weight would, with the noise over the samples.
double suitable_decay(const Recipe& recipe) {
  // These were measured for AdamW on the usual MLP. Smaller layers need larger weights.
  constexpr double strength = 6000, most = 12, most_in_a_step = 0.1;
  const TrainRunOptions& options = recipe.options;
  const RunData& data = recipe.data;
  if (options.optimiser != "adamw" || options.hidden != models::MlpOptions().hidden ||
      data.preprocessing.shape.rank() > 1) {
    return 0;
  }
  const double noise = unexplained_share(data.train, data.preprocessing.task());
  const double decay = std::min(
      {strength * noise / data.train_samples(), most, most_in_a_step / options.lr.value()});
  return std::round(100 * decay) / 100;
}

}  // namespace

Recipe make_recipe(TrainRunOptions options, const EarlierRun* resumed) {
  const std::optional<Blueprint> earlier =
      resumed != nullptr ? resumed->blueprint : blueprint_in(options.weights);
  if (earlier && options.model.empty()) options.model = earlier->network;
  if (earlier && options.hidden.empty() && options.model == "mlp") options.hidden = earlier->hidden;
  if (!options.hidden.empty() && options.model.empty()) options.model = "mlp";
  if (!options.hidden.empty() && options.model != "mlp")
    throw Error(fmt::format("--hidden sizes an mlp, but the model is {}.", options.model));
  choose_defaults(options);
  Recipe recipe =
      resumed != nullptr ? with_same_data(options, *resumed) : with_new_data(options, earlier);
  if (options.model.empty()) recipe.options.model = suitable_network(recipe.data.preprocessing);
  if (recipe.options.model == "mlp" && options.hidden.empty())
    recipe.options.hidden = models::MlpOptions().hidden;
  choose_duration(recipe.options, recipe.data.train_samples());
  if (!options.weight_decay) recipe.options.weight_decay = suitable_decay(recipe);
  return recipe;
}

bool load_weights(Chain& model, const Recipe& recipe, const Crew& crew, bool model_was_named) {
  const std::string& path = recipe.options.weights;
  const std::optional<Blueprint> earlier = blueprint_in(path);
  const bool has_other_classes =
      earlier && earlier->preprocessing.classes != recipe.data.preprocessing.classes;
  std::optional<NewHead> head;
  try {
    head = load_pretrained(model, path, {.new_head = has_other_classes});
  } catch (const FileError& error) {
    if (earlier || model_was_named) throw;
    throw FileError(fmt::format("{}\nThe model is {}. Name the weights' network with --model.",
                                error.what(), recipe.options.model));
  }
  if (!head) return true;
  crew.note(
      fmt::format("Replaced the head ({}), as the classes differ: {} has {} outputs, the data {}",
                  head->path, path, head->outputs_in_file, head->outputs));
  return false;
}

}  // namespace ferry::runs
