#pragma once

// The ready networks by name, as `ferry train --model` takes them and a trained model's file
// records them.

#include <optional>
#include <string>
#include <vector>

#include "ferry/chain.hpp"
#include "ferry/data_files.hpp"
#include "ferry/saving.hpp"

namespace ferry::models {

struct Blueprint;

struct Network {
  const char* name;
  Chain (*make)(const Blueprint& blueprint);
  /// The name of its first weight, if weights for ImageNet are published for it.
  const char* stem = nullptr;
  /// Can it shrink an image to one pixel, where batch norm has no statistics for a lone sample?
  bool needs_two_samples = false;
};

std::vector<std::string> network_names();
const Network& network_named(const std::string& name);

/// What it takes to make a trained model again, and to apply it.
struct Blueprint {
  std::string network;
  Preprocessing preprocessing;
  /// An mlp's sizes, or {0} for none. Empty for the usual ones.
  std::vector<int64_t> hidden = {};

  /// With new weights.
  Chain make() const;
  Metadata to_metadata() const;
  /// Nothing if the metadata holds no blueprint. `path` is for errors.
  static std::optional<Blueprint> from(const Metadata& metadata, const std::string& path);
};

}  // namespace ferry::models
