#pragma once

#include <vector>

namespace ferry::core {

template <class T, class Range>
void extend(std::vector<T>& list, const Range& more) {
  list.insert(list.end(), more.begin(), more.end());
}

}  // namespace ferry::core
