#pragma once

// What to train, how and for how long, where the options leave that to the data.

#include "train/crew.hpp"
#include "train/earlier_run.hpp"

namespace ferry::runs {

struct Recipe {
  TrainRunOptions options;  ///< With none left to decide.
  RunData data;
  Ledger ledger;  ///< Of this run's samples, and those that its first weights had met.

  models::Blueprint blueprint() const {
    return {options.model, data.preprocessing, options.hidden};
  }
};

/// Opens the data as the network wants it. `resumed` is null unless a run goes on.
Recipe make_recipe(TrainRunOptions options, const EarlierRun* resumed);

/// Loads --weights. Gives false, and says so, if the model keeps a head of its own.
bool load_weights(Chain& model, const Recipe& recipe, const Crew& crew, bool model_was_named);

}  // namespace ferry::runs
