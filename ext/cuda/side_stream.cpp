#include "side_stream.hpp"

#include <deque>

namespace ferry::core::cuda {
namespace {

/// The driver clamps it to the most urgent that the device has. Other ranks wait for this stream,
/// so its kernels should not queue behind the blocks of a large convolution.
constexpr int highest_priority = -100;
constexpr int CUDA_ERROR_NOT_READY = 600;

/// What only a distributed job asks of the driver.
struct SideApi {
  SharedLibrary library;

  Call<void*, int> device_uuid{library, "cuDeviceGetUuid"};
  Call<Handle*, unsigned, int> create_stream{library, "cuStreamCreateWithPriority"};
  Call<Handle> destroy_event{library, "cuEventDestroy_v2"};
  Call<Handle> query_event{library, "cuEventQuery"};
};

class Stream final : public SideStream {
 public:
  Stream(const Api& api, CudaBackend& device, int handle)
      : api_(api), side_api_{api.library}, device_(device) {
    const CudaBackend::Scope scope(device);
    side_api_.device_uuid(uuid_.data(), handle);
    side_api_.create_stream(&stream_, CU_STREAM_NON_BLOCKING, highest_priority);
  }

  std::array<int64_t, 2> gpu_uuid() const override { return uuid_; }

  std::shared_ptr<Transfer> transfer(int64_t bytes, Enqueue enqueue) override {
    return std::make_shared<ForkedTransfer>(*this, bytes, std::move(enqueue));
  }

  int64_t finished_transfers() override {
    const std::lock_guard lock(mutex_);
    if (unfinished_.empty()) return finished_;
    const CudaBackend::Scope scope(device_);
    for (; !unfinished_.empty(); ++finished_) {
      const int status = side_api_.query_event.attempt(unfinished_.front());
      if (status == CUDA_ERROR_NOT_READY) break;
      side_api_.query_event.check(status);
      spare_events_.push_back(unfinished_.front());
      unfinished_.pop_front();
    }
    return finished_;
  }

 private:
  /// Leaves the device's queue at its start, and joins it again at its finish.
  class ForkedTransfer final : public Transfer {
   public:
    ForkedTransfer(Stream& side, int64_t bytes, Enqueue enqueue)
        : side_(side),
          bytes_(bytes),
          enqueue_(std::move(enqueue)),
          result_(side.device_.pool().allocate(bytes)),
          ready_(side.device_.own(side.new_event(), side.side_api_.destroy_event)),
          done_(side.device_.own(side.new_event(), side.side_api_.destroy_event)) {}

    void start(Buffer from) override {
      const CudaBackend::Scope scope(side_.device_);
      side_.api_.record_event(ready_.get(), scope.stream());
      side_.api_.follow_event(side_.stream_, ready_.get(), 0);
      enqueue_(from.address(), result_.get(), side_.stream_);
      side_.mark_end_of_transfer();
      side_.api_.record_event(done_.get(), side_.stream_);
    }

    void finish(Buffer to) override {
      const CudaBackend::Scope scope(side_.device_);
      side_.api_.follow_event(scope.stream(), done_.get(), 0);
      side_.device_.copy(to, {result_.get()}, bytes_);
    }

   private:
    Stream& side_;
    int64_t bytes_;
    Enqueue enqueue_;
    Memory result_;
    std::shared_ptr<void> ready_, done_;
  };

  Handle new_event() {
    const CudaBackend::Scope scope(device_);
    Handle event = nullptr;
    api_.create_event(&event, CU_EVENT_DISABLE_TIMING);
    return event;
  }

  /// A transfer's own event will not do: it is recorded again when the host runs a step ahead.
  void mark_end_of_transfer() {
    const std::lock_guard lock(mutex_);
    if (spare_events_.empty()) spare_events_.push_back(new_event());
    api_.record_event(spare_events_.back(), stream_);
    unfinished_.push_back(spare_events_.back());
    spare_events_.pop_back();
  }

  const Api& api_;
  SideApi side_api_;
  CudaBackend& device_;
  Handle stream_ = nullptr;
  std::array<int64_t, 2> uuid_ = {};

  std::mutex mutex_;
  int64_t finished_ = 0;
  std::deque<Handle> unfinished_;
  std::vector<Handle> spare_events_;
};

}  // namespace

SideStream* make_side_stream(const Api& api, CudaBackend& device, int handle) {
  return new Stream(api, device, handle);
}

}  // namespace ferry::core::cuda
