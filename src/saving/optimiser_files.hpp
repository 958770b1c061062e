#pragma once

// What saving and loading do for the optimisers among a model's parts. Beside its cells, each has a
// tensor `rule`: the names of its rules' types, as UTF-8 in u8. As a tensor it is part of `state`.

#include "ferry/saving.hpp"

namespace ferry {

NamedTensors rules_of_optimisers(const detail::Fields& fields);

/// Takes the rules out of `given`, and returns a line for each that is not its optimiser's. One
/// that is missing passes. So do f32 copies of half-precision parameters that only one side has.
/// `kind` is "file" or "state".
std::vector<std::string> fit_to_optimisers(const detail::Fields& fields, const char* kind,
                                           NamedTensors& given);

/// A compiled step cannot tell of them itself, and saving waits for the device anyway.
void warn_of_skipped_updates(const detail::Fields& fields);

}  // namespace ferry
