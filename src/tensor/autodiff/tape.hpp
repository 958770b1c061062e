#pragma once

#include <functional>
#include <span>
#include <unordered_set>
#include <vector>

#include "base/flat_map.hpp"
#include "ir/primitive.hpp"
#include "tensor/data.hpp"

namespace ferry {

/// Turns the gradient of an operation's result into that of one input. Empty if that is zero.
using Pullback = std::function<Tensor(const Tensor&)>;

/// The same value under another identity, which no tape follows.
Tensor detached(const Tensor& x);

/// Records how tensors came from the watched ones. A thread's tapes nest: the backward pass of an
/// inner one is recorded on the outer ones, and so can be differentiated in its turn.
class Tape {
 public:
  /// It is active on this thread until `gradients` is called or it is destroyed.
  Tape();
  /// For a loop's body, which is traced once and so must not be recorded on the tapes around it.
  /// This one keeps it from them, and watches each tensor of theirs that the body uses.
  struct Boundary {};
  explicit Tape(Boundary);
  ~Tape();
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  /// Returns the same value as a tensor that is watched, while `x` itself is not.
  Tensor watch(const Tensor& x);
  /// From now on, reading the cell gives a watched tensor.
  void watch(const TensorCell& cell);

  /// Notes that a layer is part of the model that is being differentiated.
  void add_layer(const ModeSwitch& mode) { layers_.insert(&Internals::data(mode)); }
  /// The same on each of the thread's tapes that follows the tensor that the model was made from.
  static void add_layer(const ModeSwitch& mode, const Tensor& source);
  static bool any_has_layer(const ModeSwitch& mode);

  /// The gradient of `value` by each watched tensor, in the order of watching. One that `value`
  /// does not depend on holds nothing.
  std::vector<Tensor> gradients(const Tensor& value);

  /// For a `value` of any shape, whose own gradient is `seed`.
  std::vector<Tensor> gradients(const Tensor& value, const Tensor& seed) {
    return backward(value, seed, false);
  }
  /// The same, but it keeps the record, and so can be called again.
  std::vector<Tensor> pull_back(const Tensor& value, const Tensor& seed) {
    return backward(value, seed, true);
  }
  /// Ends the recording.
  void deactivate();

  /// Those that a boundary has taken over, which come after the others that it watches.
  const std::vector<Tensor>& adopted() const { return adopted_; }

  static bool any_is_active();
  /// The innermost; null if none is active.
  static const Tape* current();
  /// Would an operation be recorded on more than one tape?
  static bool are_nested();
  static bool any_follows(const Tensor& x);
  /// `pullback` is asked only about inputs that some tape follows.
  static void record(std::span<const Tensor> inputs, const Tensor& result,
                     const std::function<Pullback(size_t input)>& pullback);
  /// A slice needs no pullback: the gradients of all a tensor's slices are put together at once.
  static void record_slice(const Tensor& input, const Tensor& result, const core::Slice& slice);
  /// What the innermost tape that watches the cell reads it as; null if none does.
  static const Tensor* watched_value(const detail::CellData& cell);
  /// The cell has a new value, which no tape follows.
  static void forget(const detail::CellData& cell);

  /// Hides the thread's tapes for as long as it lives.
  class Pause {
   public:
    Pause();
    ~Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;

   private:
    Tape* hidden_;
  };

 private:
  struct Edge {
    size_t input;
    Pullback pullback;  ///< Empty for a slice.
    int slice = -1;     ///< In `slices_`.
  };

  void add_entry(const Tensor& tensor, std::vector<Edge> edges);
  int entry_for(const Tensor& input);
  std::vector<Tensor> backward(const Tensor& value, const Tensor& seed, bool keeps_record);

  Tape* outer_;
  /// An entry for each followed tensor, in the order in which they were made.
  std::vector<std::vector<Edge>> entries_;
  core::FlatMap entry_of_;
  std::vector<std::pair<core::Slice, Shape>> slices_;  ///< Each with the shape that it is of.
  std::vector<size_t> watched_;
  core::FlatMap cell_places_;  ///< In `cell_values_`, by the cell's identity; -1 once it is set.
  std::vector<Tensor> cell_values_, adopted_;
  bool is_boundary_ = false;
  std::unordered_set<const detail::ModeData*> layers_;
};

}  // namespace ferry
