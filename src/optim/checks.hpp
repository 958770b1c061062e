#pragma once

#include "base/format.hpp"

namespace ferry {

/// `expected` completes "expected ...", as "a rho from 0 to 1" does.
inline void require_setting(bool holds, const char* caller, const char* expected, double found) {
  if (!holds) throw Error(fmt::format("{}: expected {}, found {}.", caller, expected, found));
}

}  // namespace ferry
