#include "descriptions/networks.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/json.hpp"
#include "ferry/models.hpp"

namespace ferry::models {
namespace {

constexpr const char* network_key = "ferry.network";
constexpr const char* preprocessing_key = "ferry.preprocessing";
constexpr const char* hidden_key = "ferry.hidden";

std::vector<int64_t> parse_sizes(const std::string& text) {
  const core::Json sizes = core::Json::parse(text, nullptr, false);
  const auto is_size = [](const core::Json& size) { return size.is_number_unsigned(); };
  if (sizes.is_array() && std::ranges::all_of(sizes, is_size)) return sizes;
  throw FileError(fmt::format("expected {} to be a list of sizes.", hidden_key));
}

Chain sized_mlp(const Blueprint& blueprint) {
  MlpOptions options = {blueprint.preprocessing.shape, blueprint.preprocessing.outputs()};
  if (!blueprint.hidden.empty()) options.hidden = blueprint.hidden;
  std::erase(options.hidden, 0);
  return mlp(options);
}

template <auto make>
Chain from_shape(const Blueprint& blueprint) {
  const Preprocessing& data = blueprint.preprocessing;
  return make({.input = data.shape, .classes = data.outputs()});
}

template <auto make>
Chain from_channels(const Blueprint& blueprint) {
  const Shape& sample = blueprint.preprocessing.shape;
  if (sample.rank() != 3) {
    throw ShapeError("This network takes images [channels, height, width], but the samples are " +
                     to_string(sample) + ". Use mlp.");
  }
  return make({.channels = sample[0], .classes = blueprint.preprocessing.outputs()});
}

constexpr Network networks[] = {
    {"mlp", sized_mlp},
    {"convnet", from_shape<convnet>},
    {"resnet18", from_channels<resnet18>, "conv1.weight", true},
    {"resnet50", from_channels<resnet50>, "conv1.weight", true},
    {"mobilenetv2", from_channels<mobilenetv2>, "features.0.0.weight", true},
    {"vitb16", from_shape<vitb16>, "conv_proj.weight"}};

}  // namespace

std::vector<std::string> network_names() {
  std::vector<std::string> names;
  for (const Network& network : networks) names.emplace_back(network.name);
  return names;
}

const Network& network_named(const std::string& name) {
  const Network* found =
      std::ranges::find_if(networks, [&](const Network& n) { return n.name == name; });
  if (found == std::end(networks)) throw Error("There is no ready network named " + name + ".");
  return *found;
}

Chain Blueprint::make() const { return network_named(network).make(*this); }

Metadata Blueprint::to_metadata() const {
  Metadata metadata = {{network_key, network}, {preprocessing_key, to_string(preprocessing)}};
  if (!hidden.empty()) metadata[hidden_key] = core::to_text(hidden);
  return metadata;
}

std::optional<Blueprint> Blueprint::from(const Metadata& metadata, const std::string& path) {
  if (!metadata.contains(network_key) || !metadata.contains(preprocessing_key)) return {};
  try {
    return Blueprint{network_named(metadata.at(network_key)).name,
                     parse_preprocessing(metadata.at(preprocessing_key)),
                     metadata.contains(hidden_key) ? parse_sizes(metadata.at(hidden_key))
                                                   : std::vector<int64_t>()};
  } catch (const Error& error) {
    throw FileError(fmt::format("{}: {}", path, error.what()));
  }
}

}  // namespace ferry::models
