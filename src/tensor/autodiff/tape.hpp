#pragma once

#include <functional>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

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

  static bool any_is_active();
  /// `pullback` is asked only about inputs that some tape follows.
  static void record(std::span<const Tensor> inputs, const Tensor& result,
                     const std::function<Pullback(size_t input)>& pullback);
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
    Pullback pullback;
  };

  void add_entry(const Tensor& tensor, std::vector<Edge> edges);
  std::vector<Tensor> backward(const Tensor& value, const Tensor& seed, bool keeps_record);

  Tape* outer_;
  /// An entry for each followed tensor, in the order in which they were made.
  std::vector<std::vector<Edge>> entries_;
  std::unordered_map<uint64_t, size_t> entry_of_;
  std::vector<size_t> watched_;
  std::unordered_map<const detail::CellData*, Tensor> cell_values_;
  std::unordered_set<const detail::ModeData*> layers_;
};

}  // namespace ferry
