#pragma once

#include "platform/stopwatch.hpp"

namespace ferry::core {

/// Counts its life towards the time that this thread has spent on making plans and packing weights,
/// which a caller can then leave out of its own figures.
class Preparing {
 public:
  Preparing();
  ~Preparing();
  Preparing(const Preparing&) = delete;
  Preparing& operator=(const Preparing&) = delete;

  static double seconds_so_far();

 private:
  Stopwatch watch_;
  double before_;
};

}  // namespace ferry::core
