#pragma once

#include <string>

namespace ferry::language {

/// Tells the tensors of a file, or of an index's shards, again wherever they lie and however they
/// are sharded. Adapters and checkpoints hold it, so it is part of their formats.
std::string weights_digest(const std::string& path);

}  // namespace ferry::language
