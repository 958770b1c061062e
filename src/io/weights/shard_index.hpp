#pragma once

// The index of a checkpoint in several safetensors files, as Hugging Face writes it:
// {"weight_map": {"fc.weight": "model-00001-of-00002.safetensors", ...}}

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace ferry {

/// The tensors' names, by the name of the shard that holds them.
using ShardIndex = std::map<std::string, std::vector<std::string>>;

/// Tells an index from a safetensors file by their first bytes.
bool is_shard_index(std::string_view start);
ShardIndex parse_shard_index(const std::string& source, std::string_view text);

}  // namespace ferry
