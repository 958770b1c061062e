#include "side_stream.hpp"

#include <map>

namespace ferry::core::cuda {
namespace {

/// The driver clamps it to the most urgent that the device has. Other ranks wait for this stream,
/// so its kernels should not queue behind the blocks of a large convolution.
constexpr int highest_priority = -100;
constexpr int64_t pinned_bytes = 32 << 20;

/// What only a distributed job asks of the driver.
struct SideApi {
  SharedLibrary library;

  Call<void*, int> device_uuid{library, "cuDeviceGetUuid"};
  Call<Handle*, unsigned, int> create_stream{library, "cuStreamCreateWithPriority"};
  Call<Handle> destroy_event{library, "cuEventDestroy_v2"};
  Call<Handle, void (*)(void*), void*> call_host{library, "cuLaunchHostFunc"};
};

/// All that a transfer needs of its stream.
struct Lane {
  const Api& api;
  SideApi side_api;
  CudaBackend& device;
  Handle stream = nullptr;

  std::shared_ptr<void> new_event() {
    const CudaBackend::Scope scope(device);
    Handle event = nullptr;
    api.create_event(&event, CU_EVENT_DISABLE_TIMING);
    return device.own(event, side_api.destroy_event);
  }
};

/// Events are how a stream joins a capture and leaves it, so this works the same inside one.
class ForkedTransfer final : public Transfer {
 public:
  ForkedTransfer(Lane& lane, int64_t bytes, SideStream::Enqueue enqueue)
      : lane_(lane),
        bytes_(bytes),
        enqueue_(std::move(enqueue)),
        result_(lane.device.pool().allocate(bytes)),
        ready_(lane.new_event()),
        done_(lane.new_event()) {}

  void start(Buffer from) override {
    const CudaBackend::Scope scope(lane_.device);
    lane_.api.record_event(ready_.get(), scope.stream());
    lane_.api.follow_event(lane_.stream, ready_.get(), 0);
    enqueue_(from.address(), result_.get(), lane_.stream);
    lane_.api.record_event(done_.get(), lane_.stream);
  }

  void finish(Buffer to) override {
    const CudaBackend::Scope scope(lane_.device);
    lane_.api.follow_event(scope.stream(), done_.get(), 0);
    lane_.device.copy(to, {result_.get()}, bytes_);
  }

 private:
  Lane& lane_;
  int64_t bytes_;
  SideStream::Enqueue enqueue_;
  Memory result_;
  std::shared_ptr<void> ready_, done_;
};

/// The host's part is a node of the stream like the copies around it, so a plan stays one graph.
/// Transfers take turns on the stream, and so can share one pinned buffer.
class HostDetour {
 public:
  HostDetour(Lane& lane, SideStream::HostExchange exchange)
      : lane_(lane), exchange_(std::move(exchange)) {
    const CudaBackend::Scope scope(lane.device);
    lane.api.allocate_pinned(&pinned_, pinned_bytes);
  }

  void enqueue(const Exchange& whole, const void* from, void* to, Handle stream) {
    const int64_t element = size_of(whole.dtype);
    for (int64_t done = 0; done < whole.bytes(); done += pinned_bytes) {
      Exchange part = whole;
      part.count = std::min(pinned_bytes, whole.bytes() - done) / element;
      lane_.api.download(pinned_, reinterpret_cast<DevicePointer>(from) + done, part.bytes(),
                         stream);
      const std::string key = Key().add(part.kind, part.dtype, part.count, part.root).bytes();
      Errand& errand = errands_.emplace(key, Errand{part, this}).first->second;
      lane_.side_api.call_host(stream, run_errand, &errand);
      lane_.api.upload(reinterpret_cast<DevicePointer>(to) + done, pinned_, part.bytes(), stream);
    }
  }

 private:
  /// A queued call may outlive its transfer, so each kind of errand is kept for good.
  struct Errand {
    Exchange part;
    HostDetour* detour;
  };

  static void run_errand(void* errand) {
    const auto& [part, detour] = *static_cast<const Errand*>(errand);
    detour->exchange_(part, detour->pinned_);
  }

  Lane& lane_;
  SideStream::HostExchange exchange_;
  void* pinned_ = nullptr;
  std::map<std::string, Errand> errands_;
};

class Stream final : public SideStream {
 public:
  Stream(const Api& api, CudaBackend& device, int handle) : lane_{api, {api.library}, device} {
    const CudaBackend::Scope scope(device);
    lane_.side_api.device_uuid(uuid_.data(), handle);
    lane_.side_api.create_stream(&lane_.stream, CU_STREAM_NON_BLOCKING, highest_priority);
  }

  std::array<int64_t, 2> gpu_uuid() const override { return uuid_; }

  std::shared_ptr<Transfer> transfer(int64_t bytes, Enqueue enqueue) override {
    return std::make_shared<ForkedTransfer>(lane_, bytes, std::move(enqueue));
  }

  Channel through_host(HostExchange on_host) override {
    auto* detour = detours_.emplace_back(new HostDetour(lane_, std::move(on_host)));
    return [this, detour](const Exchange& exchange) {
      return transfer(exchange.bytes(), [=](const void* from, void* to, Handle stream) {
        detour->enqueue(exchange, from, to, stream);
      });
    };
  }

 private:
  Lane lane_;
  std::array<int64_t, 2> uuid_ = {};
  std::vector<HostDetour*> detours_;
};

}  // namespace

SideStream* make_side_stream(const Api& api, CudaBackend& device, int handle) {
  return new Stream(api, device, handle);
}

}  // namespace ferry::core::cuda
