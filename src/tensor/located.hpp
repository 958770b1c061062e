#pragma once

#include <cstdint>
#include <vector>

#include "ferry/located.hpp"

namespace ferry {

/// A live object that derives from Located.
struct Location {
  uintptr_t address;
  const std::type_info* type;

  /// Null if it is of another type.
  template <class T>
  const T* as() const {
    if (*type != typeid(detail::Located<T>)) return nullptr;
    return static_cast<const T*>(reinterpret_cast<const detail::Located<T>*>(address));
  }
};

/// Those from `start` up to `end`, in order. No memory there is read.
std::vector<Location> locations_within(uintptr_t start, uintptr_t end);

}  // namespace ferry
