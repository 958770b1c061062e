#include "io/bytes.hpp"

#include <algorithm>
#include <bit>

#include "backends/cpu/host_memory.hpp"
#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "device/backend.hpp"
#include "platform/files.hpp"
#include "platform/limits/memory.hpp"
#include "platform/mapping.hpp"

namespace ferry {

static_assert(std::endian::native == std::endian::little);

void Bytes::check() const { core::check_mapping_at(view.data()); }

Bytes map_file(const std::string& path) { return map_file(core::InputFile(path)); }

Bytes map_file(const core::InputFile& file) {
  if (file.size() == 0) return {};
  const std::shared_ptr<const void> mapping = core::map_whole(file);
  return {{static_cast<const char*>(mapping.get()), static_cast<size_t>(file.size())}, mapping};
}

void check_memory(const std::string& source, int64_t bytes) {
  static const int64_t memory = core::physical_memory();
  if (bytes <= memory) return;
  throw FileError(fmt::format("{} is too large: it needs {} of memory, and this machine has {}.",
                              source, core::format_bytes(bytes), core::format_bytes(memory)));
}

Bytes make_bytes(const std::string& source, int64_t size,
                 const std::function<void(std::span<char>)>& fill) {
  check_memory(source, size);
  std::shared_ptr<void> owner;
  try {
    owner.reset(core::cpu::allocate_on_host(size + core::buffer_alignment),
                [](void* memory) { ::operator delete(memory); });
  } catch (const OutOfMemoryError& error) {
    throw OutOfMemoryError(fmt::format("Cannot read {}: {}", source, error.what()));
  }
  const auto start = reinterpret_cast<intptr_t>(owner.get());
  const std::span bytes(reinterpret_cast<char*>(core::round_up(start, core::buffer_alignment)),
                        size);
  fill(bytes);
  return {{bytes.data(), bytes.size()}, owner};
}

Bytes copy_bytes(const std::string& source, std::string_view bytes) {
  return make_bytes(source, std::ssize(bytes), [&](std::span<char> copy) {
    std::ranges::copy(bytes, copy.begin());
    core::check_mapping_at(bytes.data());
  });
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
