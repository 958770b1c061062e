#pragma once

#include <string>

#include "ferry/language_model.hpp"

namespace ferry::runs {

/// Tells a model that was read from files again, wherever they lie and however they are sharded. It
/// covers the config and every stored tensor. Checkpoints hold it, so it is part of their format.
std::string base_digest(const LanguageModel& model);

}  // namespace ferry::runs
