#include "io/weights/shard_index.hpp"

#include <nlohmann/json.hpp>

#include "base/format.hpp"
#include "io/bytes.hpp"

namespace ferry {

bool is_shard_index(std::string_view start) {
  // The length that begins a safetensors file may begin with a brace too, but it ends in zeros.
  const size_t first = start.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  return first != std::string_view::npos && start[first] == '{' &&
         start.find('\0') == std::string_view::npos;
}

ShardIndex parse_shard_index(const std::string& source, std::string_view text) {
  using Json = nlohmann::json;
  const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) {
    throw FileError(source + " is cut short or corrupt: it begins as a JSON object, but is none.");
  }
  const auto map = json.find("weight_map");
  if (map == json.end() || !map->is_object() || map->empty()) {
    throw FileError(source +
                    " is not a safetensors file or an index of them: it is JSON, but has no "
                    "\"weight_map\" that names tensors.");
  }
  ShardIndex index;
  for (const auto& item : map->items()) {
    if (!item.value().is_string()) {
      throw FileError(fmt::format("{} is corrupt: it names no file for the tensor {}.", source,
                                  excerpt(item.key())));
    }
    index[item.value().get<std::string>()].push_back(item.key());
  }
  return index;
}

}  // namespace ferry
