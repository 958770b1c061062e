#include "platform/machine/pages.hpp"

#include <sys/mman.h>

#include <cstdlib>

namespace ferry::core {

void* allocate_pages(int64_t bytes, size_t alignment) {
  // Huge pages save a fault for every 4 KB at first, and TLB misses from then on.
  constexpr int64_t huge_page = 2 << 20;
  const bool is_huge = bytes >= 2 * huge_page;
  void* memory = nullptr;
  if (posix_memalign(&memory, is_huge ? huge_page : alignment, bytes) != 0) return nullptr;
  if (is_huge) madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

}  // namespace ferry::core
