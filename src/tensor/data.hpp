#pragma once

// What is behind the public handles.

#include <atomic>
#include <mutex>
#include <span>

#include "device/backend.hpp"
#include "device/demands.hpp"
#include "ferry/cell.hpp"
#include "ferry/gradient.hpp"
#include "ir/operand.hpp"

namespace ferry {

using detail::Internals;

class Deferred;

/// A tensor has memory, or is deferred, or stands for a node of the graph that is being traced.
struct detail::TensorData {
  core::Operand operand;
  core::Backend* device = nullptr;
  core::Memory memory = {};  ///< None if it is traced, deferred, empty or an iota.
  /// Of what the memory holds. Views share it, and a plan that writes there changes it.
  uint64_t version = 0;
  uint64_t trace = 0;  ///< The number of the trace that it belongs to.
  int node = 0;
  uint64_t identity = 0;  ///< What tapes know it by.
  std::shared_ptr<Deferred> deferred = {};

  bool is_traced() const { return trace != 0; }
  /// What has its memory: itself, unless it is deferred.
  const TensorData& evaluated() const;
  core::Buffer buffer() const { return {(deferred ? evaluated() : *this).memory.get()}; }
  /// Where the element with index zero lies.
  core::Buffer first_element() const {
    return buffer() + operand.layout.offset * size_of(operand.dtype);
  }
};

/// The value is always dense, from the start of its buffer, and keeps one layout for good.
struct detail::CellData {
  explicit CellData(const Tensor& initial);

  const core::Operand operand;
  core::Backend* const device;
  const uint64_t identity;
  /// Whoever takes those of several cells does so by ascending identity.
  std::mutex mutex;
  Tensor value;
  /// Until the cell is set, reading it gives this, which tapes and traces can follow back to where
  /// it came from. See `derived_param`.
  Tensor derived;
  /// If not, a trace reads the cell like any other, so that its plan sees later values.
  bool was_derived_in_trace = false;
};

struct detail::ModeData {
  std::atomic<Mode> mode;
};

/// The deleter of memory that another library owns, and that ferry therefore never writes to.
struct BorrowedMemory {
  std::function<void()> give_back;
  void operator()(void* /*handle*/) const { give_back(); }
};

struct detail::Internals {
  /// Throws if the tensor holds nothing.
  static const detail::TensorData& data(const Tensor& tensor) {
    if (!tensor.data_) refuse_nothing();
    return *tensor.data_;
  }
  [[noreturn]] static void refuse_nothing();
  /// Gives it an identity of its own.
  static Tensor make_tensor(detail::TensorData data);
  /// Keeps the identity that it has.
  static Tensor tensor_of(std::shared_ptr<const detail::TensorData> data);
  /// Is this handle the only way to the tensor's memory?
  static bool is_sole_owner(const Tensor& tensor);
  /// For the sole owner, whose memory is about to be written.
  static void change_version(const Tensor& tensor);

  /// Throws if the cell holds nothing.
  static const std::shared_ptr<detail::CellData>& data(const TensorCell& cell);

  static TensorCell handle(std::shared_ptr<detail::CellData> data) {
    TensorCell cell;
    cell.data_ = std::move(data);
    return cell;
  }
  /// `set`, for a value that is the old one already if this thread has met a bad index.
  static void set_gated(const TensorCell& cell, const Tensor& value);
  /// Sets them all so that a compiled function sees all the old values or all the new.
  static void set_together(std::span<const std::pair<const TensorCell*, Tensor>> values);

  static const detail::ModeData& data(const ModeSwitch& mode) { return *mode.data_; }

  /// Unlike other Params, it can be made from a placeholder, and gradients flow through it to the
  /// value, which is dense.
  static Param derived_param(const Tensor& value);

  static core::Backend& backend(const Device& device) {
    return *static_cast<core::Backend*>(device.backend_);
  }
  static Device device(core::Backend& backend) {
    Device device;
    device.backend_ = &backend;
    return device;
  }

  static Gradients make_gradients(Gradients::Table table);
  static const Gradients::Table* table(const Gradients& gradients) {
    return gradients.table_.get();
  }
  using GradientTable = Gradients::Table;
};

/// A number that no other call gives, and never 0.
uint64_t new_identity();

inline const core::Layout& layout_of(const Tensor& tensor) {
  return Internals::data(tensor).operand.layout;
}

/// Throws if the tensor is only a placeholder. `action` completes "Cannot ...".
void require_value(const Tensor& tensor, const char* action);

/// What `set_allow_tf32` and `set_deterministic` ask for.
core::Demands current_demands();

/// An axis that may count from the end, as one that does not. Throws if there is no such axis.
int resolve_axis(int64_t axis, const Shape& shape, int extra_axes = 0);

}  // namespace ferry
