#pragma once

#include <cstddef>
#include <cstdint>

namespace ferry::core {

/// Aligned memory, in huge pages if it is large. Null if there is none.
void* allocate_pages(int64_t bytes, size_t alignment);
/// A large block goes back to the system.
void free_pages(void* memory) noexcept;

}  // namespace ferry::core
