#pragma once

#include <algorithm>
#include <span>

namespace ferry {

/// The processor cannot guess which shuffled row comes next, but follows a long one by itself.
/// Unless this is inlined first, GCC finds that it has no effect and drops the call.
[[gnu::always_inline]] inline void prefetch_start(std::span<const std::byte> row) {
  constexpr size_t cache_line = 64, start = 1024;
  for (size_t at = 0; at < std::min(row.size(), start); at += cache_line)
    __builtin_prefetch(&row[at]);
}

}  // namespace ferry
