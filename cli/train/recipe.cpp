#include "recipe.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "table_digest.hpp"

namespace ferry::cli {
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
bool is_for_imagenet(const TrainOptions& options) {
  if (options.weights.empty() || options.model.empty()) return false;
  const char* stem = models::network_named(options.model).stem;
  if (stem == nullptr) return false;
  const NamedTensors weights = read_safetensors(options.weights);
  return weights.contains(stem) && weights.at(stem).rank() == 4 && weights.at(stem).size(1) == 3;
}

DataOptions data_options(const TrainOptions& options) {
  const auto augments = [&](const char* name) {
    return std::ranges::find(options.augment, name) != options.augment.end();
  };
  DataOptions data = {.test = options.test, .label = options.label, .ignore = options.ignore};
  if (!options.decimal.empty()) data.decimal = options.decimal[0];
  if (options.task == "classification") data.task = TaskKind::classification;
  if (options.task == "regression") data.task = TaskKind::regression;
  data.keep = options.keep;
  if (!options.dates.empty()) data.day_first = options.dates == "day-first";
  data.seed = options.seed;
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

OpenedData open(const TrainOptions& options, const std::optional<Blueprint>& earlier,
                bool resumes) {
  const std::string path = options.data.empty() ? fashion_mnist_folder() : options.data;
  DataOptions wanted = data_options(options);
  const bool is_imagenet = !earlier && is_for_imagenet(options);
  if (earlier) prepare_like(earlier->preprocessing, wanted);
  if (earlier && resumes && !wanted.task) wanted.task = earlier->preprocessing.task();
  if (is_imagenet) prepare_like_imagenet(options.model, wanted);
  OpenedData data = open_data(path, wanted);
  if (data.preprocessing.kind != InputKind::images || wanted.size.rank() > 0) return data;

  // Only now is the images' own size known.
  const Shape own = data.preprocessing.shape;
  if (is_imagenet && longer_side(own) < least_pretrained_side) {
    wanted.size = scaled(own, least_pretrained_side);
  } else if (options.model.empty() && options.weights.empty() &&
             longer_side(own) > greatest_convnet_side) {
    wanted.size = scaled(own, greatest_convnet_side);
    if (std::min(wanted.size[0], wanted.size[1]) < least_convnet_side) return data;
  }
  return wanted.size.rank() > 0 ? open_data(path, wanted) : data;
}

const char* suitable_network(const Preprocessing& data) {
  if (data.kind != InputKind::images) return "mlp";
  if (std::min(data.shape[1], data.shape[2]) < least_convnet_side) return "mlp";
  return longer_side(data.shape) <= greatest_convnet_side ? "convnet" : "resnet18";
}

/// A small dataset has few steps in an epoch, so it gets smaller batches and more epochs.
void choose_duration(TrainOptions& options, int64_t samples) {
  constexpr int64_t large_dataset = 10'000, least_epochs = 3, most_epochs = 100;
  const int64_t samples_to_see = options.weights.empty() ? 20'000 : 5'000;
  if (options.batch == 0) options.batch = samples >= large_dataset ? 128 : 32;
  if (options.epochs == 0) {
    options.epochs =
        std::clamp((samples_to_see + samples - 1) / samples, least_epochs, most_epochs);
  }
}

}  // namespace

Recipe make_recipe(TrainOptions options, const std::optional<Blueprint>& resumed) {
  const std::optional<Blueprint> earlier = resumed ? resumed : blueprint_in(options.weights);
  if (earlier && options.model.empty()) options.model = earlier->network;
  OpenedData data = open(options, earlier, resumed.has_value());
  if (options.model.empty()) options.model = suitable_network(data.preprocessing);
  choose_duration(options, num_obs(data.train));
  std::string digest = table_digest(data);
  return {std::move(options), std::move(data), std::move(digest)};
}

void load_weights(Chain& model, const Recipe& recipe) {
  const std::string& path = recipe.options.weights;
  const std::optional<Blueprint> earlier = blueprint_in(path);
  const bool has_other_classes =
      earlier && earlier->preprocessing.classes != recipe.data.preprocessing.classes;
  std::optional<NewHead> head;
  try {
    head = load_pretrained(model, path, {.new_head = has_other_classes});
  } catch (const FileError& error) {
    if (earlier || recipe.options.given.contains("--model")) throw;
    throw FileError(fmt::format("{}\nThe model is {}. Name the weights' network with --model.",
                                error.what(), recipe.options.model));
  }
  if (!head) return;
  fmt::print(stderr,
             "Replaced the head ({}), as the classes differ: {} has {} outputs, the data {}\n",
             head->path, path, head->outputs_in_file, head->outputs);
}

}  // namespace ferry::cli
