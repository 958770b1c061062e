#pragma once

#include "ferry/cell.hpp"

namespace ferry {

/// The cell that decides the device's next random numbers, an i64 scalar. One value gives the same
/// numbers on every device.
State random_position(const Device& device);

}  // namespace ferry
