#pragma once

#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "platform/files.hpp"

namespace ferry {

/// No deflated data, as in gzip, zip and PNG files, unpacks to more than this times its size.
constexpr int64_t best_deflate_ratio = 1032;

/// Read-only bytes, with whatever keeps them in memory.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner = {};

  int64_t size() const { return std::ssize(view); }
  Bytes part(int64_t offset, int64_t count) const { return {view.substr(offset, count), owner}; }
  /// For after they have been read. Throws a FileError if they are of a file that has changed.
  void check() const;
};

/// The system reads the parts that are used, and may drop them again.
Bytes map_file(const std::string& path);
Bytes map_file(const core::InputFile& file);

/// Throws a FileError that names `source` if the machine has less memory than that.
void check_memory(const std::string& source, int64_t bytes);
/// New memory, aligned as a tensor's, that `fill` writes. `source` is for `check_memory`.
Bytes make_bytes(const std::string& source, int64_t size,
                 const std::function<void(std::span<char>)>& fill);
Bytes copy_bytes(const std::string& source, std::string_view bytes);

/// The little-endian number at `offset`, which the caller has checked.
template <class T>
T number_at(std::string_view bytes, int64_t offset) {
  T number;
  std::memcpy(&number, bytes.data() + offset, sizeof number);
  return number;
}

/// The value of an unsigned number that was stored with its most significant byte first.
template <class T>
T from_big_endian(T stored) {
  T number = 0;
  for (size_t byte = 0; byte < sizeof(T); ++byte)
    number = number << 8 | (stored >> 8 * byte & 0xff);
  return number;
}

template <class T>
void append_number(std::string& bytes, std::type_identity_t<T> number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

/// Text from a file, short and printable enough for a message, in quotes.
std::string excerpt(std::string_view text);

}  // namespace ferry
