#include "platform/machine/pages.hpp"

#include <sys/mman.h>

#include <cstdlib>

namespace ferry::core {
namespace {

/// It lies just before the memory.
struct Origin {
  void* start;
  size_t mapped_bytes;  ///< 0 if it is malloc's.
};

}  // namespace

void* allocate_pages(int64_t bytes, size_t alignment) {
  // malloc keeps freed blocks of up to 32 MB for itself, and changing sizes seldom fit them again.
  const bool is_mapped = bytes >= 256 << 10;
  // Huge pages save a fault for every 4 KB at first, and TLB misses from then on.
  constexpr int64_t huge_page = 2 << 20;
  const bool is_huge = bytes >= 2 * huge_page;
  if (is_huge) alignment = huge_page;
  const size_t total = bytes + alignment + sizeof(Origin);
  void* start =
      is_mapped ? mmap(nullptr, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                : std::malloc(total);
  if (start == nullptr || start == MAP_FAILED) return nullptr;
  const uintptr_t end_of_room = reinterpret_cast<uintptr_t>(start) + sizeof(Origin) + alignment - 1;
  auto* memory = reinterpret_cast<Origin*>(end_of_room - end_of_room % alignment);
  memory[-1] = {start, is_mapped ? total : 0};
  if (is_huge) madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

void free_pages(void* memory) noexcept {
  const auto [start, mapped_bytes] = static_cast<const Origin*>(memory)[-1];
  if (mapped_bytes == 0) return std::free(start);
  munmap(start, mapped_bytes);
}

}  // namespace ferry::core
