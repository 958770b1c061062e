#include "networks.hpp"

#include <algorithm>

#include "ferry/models.hpp"

namespace ferry::cli {
namespace {

template <auto make>
Chain from_shape(const Shape& sample, int64_t classes) {
  return make({.input = sample, .classes = classes});
}

template <auto make>
Chain from_channels(const Shape& sample, int64_t classes) {
  if (sample.rank() != 3) {
    throw ShapeError("This --model takes images [channels, height, width], but the samples are " +
                     to_string(sample) + ". Use --model mlp.");
  }
  return make({.channels = sample[0], .classes = classes});
}

struct Network {
  const char* name;
  Chain (*make)(const Shape& sample, int64_t classes);
  bool needs_two_samples = false;
};

constexpr Network networks[] = {{"mlp", from_shape<models::mlp>},
                                {"convnet", from_shape<models::convnet>},
                                {"resnet18", from_channels<models::resnet18>, true},
                                {"resnet50", from_channels<models::resnet50>, true},
                                {"mobilenetv2", from_channels<models::mobilenetv2>, true},
                                {"vitb16", from_shape<models::vitb16>}};

const Network& named(const std::string& name) {
  const Network* found =
      std::ranges::find_if(networks, [&](const Network& n) { return n.name == name; });
  if (found == std::end(networks)) throw Error("There is no ready network named " + name + ".");
  return *found;
}

}  // namespace

std::vector<std::string> network_names() {
  std::vector<std::string> names;
  for (const Network& network : networks) names.emplace_back(network.name);
  return names;
}

Chain make_network(const std::string& name, const Shape& sample, int64_t classes) {
  return named(name).make(sample, classes);
}

bool needs_two_samples(const std::string& name) { return named(name).needs_two_samples; }

}  // namespace ferry::cli
