#pragma once

#include <cstddef>
#include <cstdint>

namespace ferry::core {

/// Aligned memory, in huge pages if it is large, for `std::free` to release. Null if there is none.
void* allocate_pages(int64_t bytes, size_t alignment);

}  // namespace ferry::core
