#include "descriptions/networks.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "ferry/models.hpp"

namespace ferry::models {
namespace {

constexpr const char* network_key = "ferry.network";
constexpr const char* preprocessing_key = "ferry.preprocessing";

template <auto make>
Chain from_shape(const Shape& sample, int64_t outputs) {
  return make({.input = sample, .classes = outputs});
}

template <auto make>
Chain from_channels(const Shape& sample, int64_t outputs) {
  if (sample.rank() != 3) {
    throw ShapeError("This network takes images [channels, height, width], but the samples are " +
                     to_string(sample) + ". Use mlp.");
  }
  return make({.channels = sample[0], .classes = outputs});
}

constexpr Network networks[] = {
    {"mlp", from_shape<mlp>},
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

Chain Blueprint::make() const {
  return network_named(network).make(preprocessing.shape, preprocessing.outputs());
}

Metadata Blueprint::to_metadata() const {
  return {{network_key, network}, {preprocessing_key, to_string(preprocessing)}};
}

std::optional<Blueprint> Blueprint::from(const Metadata& metadata, const std::string& path) {
  if (!metadata.contains(network_key) || !metadata.contains(preprocessing_key)) return {};
  try {
    return Blueprint{network_named(metadata.at(network_key)).name,
                     parse_preprocessing(metadata.at(preprocessing_key))};
  } catch (const Error& error) {
    throw FileError(fmt::format("{}: {}", path, error.what()));
  }
}

}  // namespace ferry::models
