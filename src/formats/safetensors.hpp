#pragma once

#include <string>

#include "ferry/saving.hpp"

namespace ferry {

/// All of the file's tensors, on the CPU.
NamedTensors read_safetensors(const std::string& path);
/// Replaces the file atomically.
void write_safetensors(const std::string& path, const NamedTensors& tensors);

}  // namespace ferry
