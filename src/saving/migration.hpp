#pragma once

// Release 0.1 chose an imported model's parameters by other rules: it trained masks, kept weights
// in Constant nodes fixed, and tied weights that were merely equal.

#include "ferry/saving.hpp"

namespace ferry {

/// If `given` is what that release saved of these fields, makes it what this one would have.
void migrate_imported_models(const detail::Fields& fields, NamedTensors& given);

}  // namespace ferry
