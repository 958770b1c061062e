#include "device.hpp"

#include <atomic>

#include "base/format.hpp"
#include "device/making_room.hpp"
#include "platform/machine/gpus.hpp"
#include "program.hpp"
#include "side_stream.hpp"
#include "staging.hpp"

namespace ferry::core::cuda {
namespace {

DevicePointer pointer_to(Buffer buffer) {
  return reinterpret_cast<DevicePointer>(buffer.address());
}

/// The device whose work this thread is recording into a graph, if any.
thread_local const CudaBackend* capturing = nullptr;

/// What this thread's capture knows. Only its stream is sure to have no other thread's work in it.
thread_local struct {
  bool is_free = false;  ///< The step is, and has queued nothing yet.
  /// The last thing queued is a kernel that starts early, and is of the steps since the last that
  /// was not free. So by the time that it lets the next one start, all before those have ended.
  bool follows_early_start = false;
} overlap;

class Device final : public CudaBackend {
 public:
  Device(const Driver& driver, int ordinal)
      : CudaBackend(ordinal),
        driver_(driver),
        api_(driver.api),
        staging_(api_),
        long_uploads_(api_) {
    api_.get_device(&device_, ordinal);
    api_.device_name(model_, sizeof model_ - 1, device_);
    api_.device_memory(&memory_bytes_, device_);
    architecture_ = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    target_ = cuda_target(architecture_, driver.hopper.has_value());
    target_.maker = nvidia;
    target_.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    target_.max_block_threads = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    target_.shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    if (attribute(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH) == 0)
      target_.has_cooperative_launch = false;
  }

  std::string description() const override {
    return fmt::format("{}, sm_{}, {}", model_, architecture_, format_bytes(memory_bytes()));
  }
  int64_t memory_bytes() const override { return static_cast<int64_t>(memory_bytes_); }
  int architecture() const override { return architecture_; }
  const GpuTarget& target() const override { return target_; }

  void* allocate(int64_t bytes) override {
    const Scope scope(*this);
    DevicePointer pointer = 0;
    const int status = api_.allocate.attempt(&pointer, bytes);
    if (status == CUDA_ERROR_OUT_OF_MEMORY) {
      // The modules and graphs that are no longer wanted hold memory too.
      synchronize();
      return nullptr;
    }
    api_.allocate.check(status);
    return reinterpret_cast<void*>(pointer);
  }

  void release(void* handle) noexcept override {
    if (driver_.lifetime.is_over() || api_.push_context.attempt(context_) != 0) return;
    api_.wait_for_stream.attempt(stream_);
    api_.free.attempt(pointer_to({handle}));
    pop_context();
  }

  void upload(Buffer to, const void* from, int64_t bytes) override {
    const Scope scope(*this);
    const auto* source = static_cast<const char*>(from);
    with_room(*this, [&] {
      if (bytes > StagingRing::slots * StagingRing::slot_bytes) {
        long_uploads_.upload(pointer_to(to), source, bytes, stream_);
      } else {
        staging_.upload(pointer_to(to), source, bytes, stream_);
      }
    });
  }

  void download(void* to, Buffer from, int64_t bytes) override {
    const Scope scope(*this);
    if (bytes > 0) api_.download(to, pointer_to(from), bytes, stream_);
    synchronize();
  }

  void copy(Buffer to, Buffer from, int64_t bytes) override {
    const Scope scope(*this);
    if (bytes > 0) api_.copy(pointer_to(to), pointer_to(from), bytes, scope.stream());
  }

  void synchronize() override {
    const Scope scope(*this);
    leftovers_.clear_after([this] { api_.wait_for_stream(stream_); });
  }

  std::shared_ptr<const GpuProgram> build(const KernelSource& source) override {
    if (leftovers_.are_many()) synchronize();
    return build_program(driver_, *this, source);
  }

  std::function<void()> capture(std::function<void()> work) override {
    if (capturing != nullptr) return work;
    if (leftovers_.are_many()) synchronize();
    const auto graph = std::make_shared<Graph>(*this, std::move(work));
    return [graph] { graph->launch(); };
  }

  void begin_step(bool is_free) override {
    overlap = {is_free, is_free && overlap.follows_early_start};
  }

  SideStream& side_stream() override {
    std::call_once(has_side_stream_, [this] {
      side_stream_ = with_room(*this, [this] { return make_side_stream(api_, *this, device_); });
    });
    return *side_stream_;
  }

  void follow(void* stream) override {
    const Scope scope(*this);
    int is_recording = 0;
    api_.is_capturing(stream, &is_recording);
    if (is_recording != 0)
      throw DeviceError("The CUDA stream is capturing a graph, and ferry cannot be part of one.");
    const std::lock_guard lock(follow_mutex_);
    if (followed_ == nullptr) api_.create_event(&followed_, CU_EVENT_DISABLE_TIMING);
    api_.record_event(followed_, stream);
    api_.follow_event(stream_, followed_, 0);
  }

  void leave_for_later(Leftovers::Chore chore) override {
    if (!driver_.lifetime.is_over()) leftovers_.add(std::move(chore));
  }

 private:
  /// Keeps the work that it recorded, and so the programs that it launches.
  class Graph {
   public:
    Graph(Device& device, std::function<void()> work) : device_(device), work_(std::move(work)) {
      const Api& api = device.api_;
      const Scope scope(device);
      const std::shared_ptr<void> recorded = device.record_with_room(work_);
      Handle instance = nullptr;
      with_room(device,
                [&] { api.instantiate_graph(&instance, recorded.get(), nullptr, nullptr, 0); });
      instance_ = device.own(instance, api.destroy_instance);
    }

    void launch() {
      // The driver cannot record the launch of one graph into another.
      if (capturing == &device_) return work_();
      const Scope scope(device_);
      const std::lock_guard lock(mutex_);
      with_room(device_, [&] { device_.api_.launch_graph(instance_.get(), scope.stream()); });
    }

   private:
    Device& device_;
    std::function<void()> work_;
    std::mutex mutex_;
    std::shared_ptr<void> instance_;
  };

  /// Records on a stream of its own, so that other threads keep working on the device. The relaxed
  /// mode lets a vendor's library set itself up during its first call.
  std::shared_ptr<void> record(const std::function<void()>& work) {
    const std::lock_guard lock(capture_mutex_);
    api_.begin_capture(capture_stream_, CU_STREAM_CAPTURE_MODE_RELAXED);
    capturing = this;
    std::exception_ptr failure;
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    capturing = nullptr;
    overlap = {};
    Handle graph = nullptr;
    const int status = api_.end_capture.attempt(capture_stream_, &graph);
    std::shared_ptr<void> owner(graph, [this](Handle done) {
      if (done != nullptr) api_.destroy_graph.attempt(done);
    });
    if (failure) std::rethrow_exception(failure);
    api_.end_capture.check(status);
    return owner;
  }

  /// No room can be made during a capture, so one that runs out is begun again.
  std::shared_ptr<void> record_with_room(const std::function<void()>& work) {
    try {
      return record(work);
    } catch (const OutOfMemoryError&) {
      make_room(*this);
      return record(work);
    }
  }

  int attribute(int which) const {
    int value = 0;
    api_.device_attribute(&value, which, device_);
    return value;
  }

  void start() {
    const std::lock_guard lock(start_mutex_);
    if (started_) return;
    if (context_ == nullptr) api_.retain_primary_context(&context_, device_);
    api_.push_context(context_);
    int status = api_.create_stream.attempt(&stream_, CU_STREAM_NON_BLOCKING);
    if (status == 0) status = api_.create_stream.attempt(&capture_stream_, CU_STREAM_NON_BLOCKING);
    pop_context();
    api_.create_stream.check(status);
    started_ = true;
  }

  void push_context() override {
    driver_.lifetime.check();
    try {
      if (!started_) start();
    } catch (const OutOfMemoryError& error) {
      throw device_is_full(*this, error.what(), 0);
    }
    api_.push_context(context_);
  }

  void pop_context() noexcept override {
    Handle popped = nullptr;
    api_.pop_context.attempt(&popped);
  }

  void* stream_of_this_thread() const override {
    overlap = {};
    return is_capturing() ? capture_stream_ : stream_;
  }

  void* stream_for_early_start(bool& may_overlap) const override {
    may_overlap = is_capturing() && overlap.is_free && overlap.follows_early_start;
    void* stream = stream_of_this_thread();
    overlap.follows_early_start = true;
    return stream;
  }

  bool is_capturing() const override { return capturing == this; }

  const Driver& driver_;
  const Api& api_;
  int device_ = 0;
  char model_[256] = {};
  size_t memory_bytes_ = 0;
  int architecture_ = 0;
  GpuTarget target_;

  std::mutex start_mutex_, capture_mutex_, follow_mutex_;
  std::atomic<bool> started_ = false;
  Handle context_ = nullptr, stream_ = nullptr, capture_stream_ = nullptr, followed_ = nullptr;
  std::once_flag has_side_stream_;
  SideStream* side_stream_ = nullptr;
  StagingRing staging_;
  LongUploads long_uploads_;
  Leftovers leftovers_;
};

}  // namespace

CudaBackend* make_device(const Driver& driver, int ordinal) { return new Device(driver, ordinal); }

}  // namespace ferry::core::cuda
