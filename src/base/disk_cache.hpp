#pragma once

// Results that are slow to work out, kept between processes in FERRY_CACHE_DIR or XDG's cache
// folder. They are only hints: a missing, damaged or unwritable entry is a miss, never an error.

#include <optional>
#include <string>
#include <string_view>

namespace ferry::core {

/// Takes the place of those two, unless it is empty.
void set_cache_folder(const std::string& folder);

/// `topic` names a folder of the cache. Keys and values are any bytes.
std::optional<std::string> read_cache(std::string_view topic, std::string_view key);

/// Replaces the entry atomically, so any number of threads and processes may write at once.
/// The entries that were used longest ago go when the topic grows much past `most_bytes`.
void write_cache(std::string_view topic, std::string_view key, std::string_view value,
                 size_t most_bytes = 256 << 20);

}  // namespace ferry::core
