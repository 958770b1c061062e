#include "formats/bytes.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdlib>

#include "base/files.hpp"
#include "base/format.hpp"
#include "runtime/backend.hpp"

namespace ferry {

static_assert(std::endian::native == std::endian::little);

Bytes map_file(const std::string& path) {
  const core::InputFile file(path);
  const auto size = static_cast<size_t>(file.size());
  if (size == 0) return {};
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (start == MAP_FAILED) {
    throw FileError(fmt::format("Cannot read {}: {}.", path, std::strerror(errno)));
  }
  return {{static_cast<const char*>(start), size},
          std::shared_ptr<void>(start, [size](void* mapped) { ::munmap(mapped, size); })};
}

void check_memory(const std::string& source, int64_t bytes) {
  static const int64_t memory = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  if (bytes <= memory) return;
  throw FileError(fmt::format("{} is too large: it needs {} of memory, and this machine has {}.",
                              source, core::format_bytes(bytes), core::format_bytes(memory)));
}

Bytes make_bytes(const std::string& source, int64_t size,
                 const std::function<void(std::span<char>)>& fill) {
  check_memory(source, size);
  void* start = nullptr;
  if (::posix_memalign(&start, core::buffer_alignment, std::max<int64_t>(size, 1)) != 0) {
    throw OutOfMemoryError(
        fmt::format("There is no room in memory for {} of {}.", core::format_bytes(size), source));
  }
  const std::shared_ptr<void> owner(start, std::free);
  const std::span bytes(static_cast<char*>(start), size);
  fill(bytes);
  return {{bytes.data(), bytes.size()}, owner};
}

Bytes copy_bytes(const std::string& source, std::string_view bytes) {
  return make_bytes(source, std::ssize(bytes),
                    [&](std::span<char> copy) { std::ranges::copy(bytes, copy.begin()); });
}

std::string excerpt(std::string_view text) {
  size_t length = std::min<size_t>(text.size(), 60);
  const auto continues_a_character = [](char c) { return (c & 0xc0) == 0x80; };
  while (length > 0 && length < text.size() && continues_a_character(text[length])) --length;
  std::string shown(text.substr(0, length));
  const auto is_control = [](unsigned char c) { return c < ' ' || c == 0x7f; };
  std::ranges::replace_if(shown, is_control, ' ');
  return fmt::format("\"{}{}\"", shown, length < text.size() ? "..." : "");
}

}  // namespace ferry
