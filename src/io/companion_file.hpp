#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ferry {

/// The path of a file that the file at `path` names, as an index names its shards. Nothing if the
/// name leads out of that file's folder. A link may also lead to the folder where that file really
/// is, as in Hugging Face's cache.
std::optional<std::string> companion_file(const std::string& path, std::string_view name);

}  // namespace ferry
