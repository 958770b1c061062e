#pragma once

#include <unordered_map>

#include "tensor/data.hpp"

namespace ferry {

/// Lets a function be run a second time as it ran the first: cells, the random stream among them,
/// read as they did then, and setting them has no effect outside.
class Replay {
 public:
  using Values = std::unordered_map<const detail::CellData*, Tensor>;
  enum class Run { first, again };

  /// In force on this thread for as long as it lives. The first run fills `values`, and a later
  /// one uses them up.
  Replay(Values& values, Run run);
  ~Replay();
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;

  template <class Read>
  static Tensor read(const detail::CellData& cell, const Read& actual) {
    if (!is_in_force()) return actual();
    const Tensor* replayed = replayed_value(cell);
    return remembered(cell, replayed != nullptr ? *replayed : actual());
  }

  /// Takes a cell's new value if this is a later run.
  static bool absorbs(const detail::CellData& cell, const Tensor& value);

 private:
  static bool is_in_force();
  static const Tensor* replayed_value(const detail::CellData& cell);
  static Tensor remembered(const detail::CellData& cell, Tensor value);

  Replay* outer_;
  Values& values_;
  Run run_;
};

}  // namespace ferry
