#pragma once

#include "device/backend.hpp"
#include "device/vendor.hpp"

namespace ferry::core {

class SideStream;

/// Every backend of kind `cuda` is one. It shows other modules what CUDA's libraries need.
class CudaBackend : public GpuBackend {
 public:
  explicit CudaBackend(int ordinal)
      : GpuBackend(DeviceKind::cuda, "cuda:" + std::to_string(ordinal)) {}

  /// Makes the device's primary context current on this thread, and later puts back the one that
  /// was. Throws DeviceError after a fork and during exit.
  class Scope {
   public:
    explicit Scope(CudaBackend& device) : device_(device) { device_.push_context(); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { device_.pop_context(); }

    /// The CUstream that this thread's work goes to now. It is another while the thread captures.
    void* stream() const { return device_.stream_of_this_thread(); }
    bool is_capturing() const { return device_.is_capturing(); }
    /// `stream`, for a kernel that starts early. Sets whether it may run beside the one before.
    void* stream_for_early_start(bool& may_overlap) const {
      return device_.stream_for_early_start(may_overlap);
    }

   private:
    CudaBackend& device_;
  };

  /// 90 for sm_90. It says which builds of NVIDIA's libraries serve it; kernels ask the target.
  virtual int architecture() const = 0;
  /// The one on which collectives run.
  virtual SideStream& side_stream() = 0;
  /// Has later work wait for all that is now on another library's CUstream of this device.
  virtual void follow(void* stream) = 0;

  /// For destructors. The chore is done in the context once the work queued so far has finished,
  /// or never if the process ends first.
  virtual void leave_for_later(Leftovers::Chore chore) = 0;
  /// Owns one of a library's objects, and leaves `destroy`, which must outlive it, for later.
  template <class Destroy>
  std::shared_ptr<void> own(void* object, const Destroy& destroy) {
    return {object, [this, &destroy](void* unused) {
              leave_for_later([&destroy, unused] { destroy.attempt(unused); });
            }};
  }

 private:
  virtual void push_context() = 0;
  virtual void pop_context() noexcept = 0;
  virtual void* stream_of_this_thread() const = 0;
  virtual void* stream_for_early_start(bool& may_overlap) const = 0;
  virtual bool is_capturing() const = 0;
};

}  // namespace ferry::core
