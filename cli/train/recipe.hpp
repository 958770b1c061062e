#pragma once

// What to train, and for how long, where the options leave that to the data.

#include <optional>

#include "descriptions/networks.hpp"
#include "train.hpp"

namespace ferry::cli {

struct Recipe {
  TrainOptions options;  ///< With a model, a batch size and a number of epochs.
  OpenedData data;
  std::string digest;  ///< Its `table_digest`.

  models::Blueprint blueprint() const { return {options.model, data.preprocessing}; }
};

/// Opens the data as the network wants it. `resumed` is that of the run which goes on, if one does.
Recipe make_recipe(TrainOptions options, const std::optional<models::Blueprint>& resumed);

/// Loads --weights, and says so if the model keeps a head of its own.
void load_weights(Chain& model, const Recipe& recipe);

}  // namespace ferry::cli
