#pragma once

// The only things that change. Copies of each refer to the same one, which is how weights are tied.

#include <memory>

#include "ferry/export.hpp"
#include "ferry/located.hpp"
#include "ferry/tensor.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// What Param and State share: a place that holds a tensor.
class TensorCell {
 public:
  /// Holds nothing, as a layer's bias does when it has none.
  TensorCell() = default;
  explicit TensorCell(const Tensor& value);
  // There are no moves, so one that was moved from still refers to its cell.
  TensorCell(const TensorCell&) = default;
  TensorCell& operator=(const TensorCell&) = default;

  bool has_value() const { return data_ != nullptr; }
  /// What it holds now. A later `set` does not change the tensor returned.
  Tensor value() const;
  operator Tensor() const { return value(); }
  /// The new value has the old one's shape, dtype and device, or is a half for an f32 cell. No
  /// gradient flows through this.
  void set(const Tensor& value) const;

  Shape shape() const;
  int64_t size(int axis) const;
  DType dtype() const;
  Device device() const;

  /// Are the two tied?
  bool is_same_as(const TensorCell& other) const { return data_ == other.data_; }

 private:
  friend detail::Internals;
  std::shared_ptr<detail::CellData> data_;
};

/// A tensor that is trained.
class Param : public TensorCell, public detail::Located<Param> {
 public:
  using TensorCell::TensorCell;
};

/// A tensor that changes but is not trained: running statistics, counters.
class State : public TensorCell {
 public:
  using TensorCell::TensorCell;
};

enum class Mode {
  automatic,  ///< Training while a gradient is being taken, else testing.
  train,
  test,
};

/// The field of a layer that acts differently in training, as dropout and batch norm do.
class ModeSwitch {
 public:
  ModeSwitch() : ModeSwitch(Mode::automatic) {}
  explicit ModeSwitch(Mode mode);

  bool is_training() const;
  /// Should the layer write its running statistics? In automatic mode, only if it is part of the
  /// model that is being differentiated: a teacher or a GAN's other half trains, but keeps them.
  bool updates_statistics() const;
  Mode mode() const;
  void set(Mode mode) const;

 private:
  friend detail::Internals;
  std::shared_ptr<detail::ModeData> data_;
};

}  // namespace ferry
FERRY_EXPORT_END
