#pragma once

// Names from users and from servers become parts of paths and URLs only if they pass these.

#include <string>
#include <string_view>

namespace ferry::hub {

/// "owner/model" or "model", by the hub's rules.
bool is_model_name(std::string_view name);
/// A file's or a revision's name, perhaps with slashes, that stays below the folder it is put in.
bool is_inner_path(std::string_view path);
bool is_hexadecimal(std::string_view text, size_t digits);
inline bool is_commit(std::string_view text) { return is_hexadecimal(text, 40); }
/// Can an ETag, without its quotes, be the name of a blob?
bool is_blob_name(std::string_view etag);

/// Percent-encoded, but for the characters in `kept`.
std::string escaped(std::string_view text, std::string_view kept = "");
/// For a message: in quotes, printable, and not too long.
std::string shown(std::string_view text);

}  // namespace ferry::hub
