#pragma once

#include <map>
#include <string>

#include "ferry/tensor.hpp"

namespace ferry {

using NamedTensors = std::map<std::string, Tensor>;

/// All of the file's tensors, on the CPU.
NamedTensors read_safetensors(const std::string& path);
/// Replaces the file atomically.
void write_safetensors(const std::string& path, const NamedTensors& tensors);

}  // namespace ferry
