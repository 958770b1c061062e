#include "device.hpp"

#include <cmath>
#include <cstring>
#include <optional>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "base/lists.hpp"
#include "device/making_room.hpp"
#include "pipeline.hpp"
#include "queue.hpp"

namespace ferry::core::vulkan {
namespace {

/// About what a GPU computes in the time that it takes to copy one.
constexpr double operations_in_a_byte = 32;
constexpr int64_t download_piece = 16 << 20;
/// Where memory is shared, a longer upload waits for the queue rather than be copied twice.
constexpr int64_t longest_needless_staging = 16 << 20;

VkDeviceAddress address_of(Buffer buffer) {
  return reinterpret_cast<VkDeviceAddress>(buffer.address());
}

/// Work as command buffers, each short enough for one submission.
struct Recording {
  const Backend* device;
  std::vector<std::unique_ptr<Commands>> parts;
  bool is_free = false;  ///< The next command is, as `begin_step` means it.
  /// A step that was not free has recorded nothing yet, so the next command has to wait in its
  /// place.
  bool owes_barrier = false;
  /// If it has copies, which name the heap's buffers: how many of those had been destroyed by then.
  std::optional<int64_t> destroyed_buffers;
};

/// What this thread is capturing, if anything.
thread_local Recording* capturing = nullptr;

class Device final : public GpuBackend {
 public:
  Device(Hardware hardware, int ordinal)
      : GpuBackend(DeviceKind::other_gpu, fmt::format("vulkan:{}", ordinal)),
        hardware_(std::move(hardware)),
        memory_bytes_(memory_bytes_of(hardware_)) {}

  std::string description() const override {
    return fmt::format("{}, Vulkan, {}", hardware_.properties.deviceName,
                       format_bytes(memory_bytes_));
  }
  int64_t memory_bytes() const override { return memory_bytes_; }
  const GpuTarget& target() const override { return hardware_.target; }

  void* allocate(int64_t bytes) override {
    enter();
    if (bytes > memory_bytes_) return nullptr;
    if (bytes > target().largest_allocation)
      throw too_large_to_allocate(bytes, target().largest_allocation);
    const VkDeviceAddress address = context_->tensors.allocate(bytes);
    // The pipelines and recordings that are no longer wanted hold memory too.
    if (address == 0) synchronize();
    return reinterpret_cast<void*>(address);
  }

  void release(void* handle) noexcept override {
    if (lifetime_.is_over()) return;
    try {
      context_->tensors.release(address_of({handle}), [this] { queue_->finish(); });
    } catch (const std::exception&) {
      // The device has stopped, which its next use will say.
    }
  }

  void upload(Buffer to, const void* from, int64_t bytes) override {
    enter();
    if (bytes == 0) return;
    if (char* mapped = place_of(to).mapped) {
      if (bytes > longest_needless_staging) queue_->finish();
      // Queued work may still be reading what was there.
      if (bytes > longest_needless_staging || queue_->is_idle()) {
        std::memcpy(mapped, from, bytes);
        return;
      }
    }
    for (int64_t done = 0; done < bytes; done += Heap::largest_slot) {
      const int64_t piece = std::min(bytes - done, Heap::largest_slot);
      with_room(*this, [&] {
        queue_->add(operations_in_a_byte * piece, false, [&](Commands& commands) {
          commands.upload(place_of(to + done), static_cast<const char*>(from) + done, piece);
        });
      });
    }
  }

  void download(void* to, Buffer from, int64_t bytes) override {
    enter();
    if (bytes > 0 && !place_of(from).is_quick_to_read)
      return download_by_staging(static_cast<char*>(to), from, bytes);
    synchronize();
    if (bytes > 0) std::memcpy(to, place_of(from).mapped, bytes);
  }

  void copy(Buffer to, Buffer from, int64_t bytes) override {
    enter();
    if (bytes == 0 || to == from) return;
    if (is_capturing() && !capturing->destroyed_buffers)
      capturing->destroyed_buffers = context_->tensors.destroyed();
    record(operations_in_a_byte * bytes, false, [&](Commands& commands, bool is_free) {
      commands.copy(place_of(to), place_of(from), bytes, is_free);
    });
  }

  void synchronize() override {
    enter();
    leftovers_.clear_after([this] { queue_->finish(); });
    if (cut_loops_ != 0 && *context_->staging.find(cut_loops_).mapped != 0) {
      throw DeviceError(
          fmt::format("{}'s driver ended a kernel's loop early, so its results are wrong from here "
                      "on. It allows a thread "
                      "65,535 turns. Use a later Mesa, or the device cpu.",
                      name()));
    }
  }

  std::shared_ptr<const GpuProgram> build(const KernelSource& source) override {
    enter();
    if (leftovers_.are_many()) synchronize();
    return with_room(*this, [&] { return std::make_shared<Program>(*this, source); });
  }

  std::function<void()> capture(std::function<void()> work) override {
    enter();
    if (capturing != nullptr) return work;
    if (leftovers_.are_many()) synchronize();
    return [graph = std::make_shared<Graph>(*this, std::move(work))] { graph->launch(); };
  }

  void begin_step(bool is_free) override {
    if (!is_capturing()) return;
    capturing->owes_barrier = capturing->owes_barrier || !is_free;
    capturing->is_free = !capturing->owes_barrier;
  }

 private:
  class Program final : public GpuProgram {
   public:
    Program(Device& device, const KernelSource& source)
        : device_(device),
          name_(source.name),
          pipeline_(create_pipeline(*device.context_, source, device.name())) {}
    Program(const Program&) = delete;
    Program& operator=(const Program&) = delete;
    ~Program() override {
      device_.leave_for_later([&context = *device_.context_, pipeline = pipeline_] {
        context.api.DestroyPipeline(context.device, pipeline, nullptr);
      });
    }

    void launch(int64_t blocks, std::span<const Buffer> buffers, std::span<const int64_t> scalars,
                std::span<const TensorMap> maps) const override {
      launch_counted(0, blocks, buffers, scalars, maps);
    }

    void launch_counted(double operations, int64_t blocks, std::span<const Buffer> buffers,
                        std::span<const int64_t> scalars,
                        std::span<const TensorMap> /*maps*/) const override {
      device_.enter();
      if (blocks == 0) return;
      std::vector<int64_t> arguments = {0};
      for (const Buffer& buffer : buffers)
        arguments.push_back(static_cast<int64_t>(address_of(buffer)));
      extend(arguments, scalars);
      if (device_.cut_loops_ != 0) arguments.push_back(static_cast<int64_t>(device_.cut_loops_));
      if (blocks > INT32_MAX ||
          arguments.size() * sizeof(int64_t) > Commands::most_argument_bytes) {
        throw DeviceError(
            fmt::format("Cannot launch the kernel {} on {}: it has {} blocks and {} arguments",
                        name_, device_.name(), blocks, arguments.size() - 1));
      }
      const int64_t together = device_.blocks_in_dispatch(operations, blocks);
      for (int64_t first = 0; first < blocks; first += together) {
        const int64_t count = std::min(together, blocks - first);
        arguments[0] = blocks << 32 | first;
        if (first > 0) device_.begin_step(true);
        device_.record(operations * count / blocks, true, [&](Commands& commands, bool is_free) {
          commands.dispatch(pipeline_, arguments, count, is_free);
        });
      }
    }

   private:
    Device& device_;
    std::string name_;
    VkPipeline pipeline_;
  };

  /// Keeps the work that it recorded, and so the programs that it launches.
  class Graph {
   public:
    Graph(Device& device, std::function<void()> work)
        : device_(device), work_(std::move(work)), recording_(device.recorded(work_)) {}

    void launch() {
      device_.enter();
      if (device_.is_capturing()) return work_();
      const std::lock_guard lock(mutex_);
      // A new buffer may have taken the address of one that a copy names.
      const std::optional<int64_t> then = recording_->destroyed_buffers;
      if (then && then != device_.context_->tensors.destroyed())
        recording_ = device_.recorded(work_);
      device_.queue_->replay(recording_->parts);
    }

   private:
    Device& device_;
    std::function<void()> work_;
    std::mutex mutex_;
    std::shared_ptr<Recording> recording_;
  };

  void enter() {
    lifetime_.check();
    std::call_once(started_, [this] {
      try {
        if (!context_) context_.emplace(hardware_);
        queue_.emplace(*context_, name());
        if (!target().spirv.limits_loops) return;
        cut_loops_ = context_->staging.demand(sizeof(int32_t));
        std::memset(context_->staging.find(cut_loops_).mapped, 0, sizeof(int32_t));
      } catch (const OutOfMemoryError& error) {
        throw device_is_full(*this, error.what(), 0);
      }
    });
  }

  bool is_capturing() const { return capturing != nullptr && capturing->device == this; }
  Heap::Place place_of(Buffer buffer) { return context_->tensors.find(address_of(buffer)); }

  void leave_for_later(Leftovers::Chore chore) {
    if (!lifetime_.is_over()) leftovers_.add(std::move(chore));
  }

  /// A grid may be too large for one dispatch, or too long for one submission. But a part that does
  /// not fill the device would end no sooner.
  int64_t blocks_in_dispatch(double operations, int64_t blocks) const {
    const auto parts = static_cast<int64_t>(std::ceil(operations / queue_->most_operations()));
    const int64_t even =
        round_up(ceil_div(blocks, std::max<int64_t>(parts, 1)), 4 * target().multiprocessors);
    return std::min<int64_t>(even, hardware_.properties.limits.maxComputeWorkGroupCount[0]);
  }

  void record(double operations, bool is_urgent,
              const std::function<void(Commands&, bool is_free)>& add) {
    with_room(*this, [&] {
      if (!is_capturing())
        return queue_->add(operations, is_urgent,
                           [&](Commands& commands) { add(commands, false); });
      std::vector<std::unique_ptr<Commands>>& parts = capturing->parts;
      if (parts.empty() || parts.back()->operations + operations > queue_->most_operations()) {
        auto next = std::make_unique<Commands>(*context_);
        next->begin(true);
        parts.push_back(std::move(next));
      }
      add(*parts.back(), std::exchange(capturing->is_free, false));
      capturing->owes_barrier = false;
      parts.back()->operations += operations;
    });
  }

  std::shared_ptr<Recording> recorded(const std::function<void()>& work) {
    std::shared_ptr<Recording> recording(new Recording{this}, [this](Recording* unused) {
      leave_for_later([unused] { delete unused; });
    });
    Recording* const outer = std::exchange(capturing, recording.get());
    const std::shared_ptr<void> ending(nullptr, [outer](void*) { capturing = outer; });
    work();
    for (const std::unique_ptr<Commands>& part : recording->parts) part->end();
    return recording;
  }

  void download_by_staging(char* to, Buffer from, int64_t bytes) {
    const std::lock_guard lock(download_mutex_);
    if (downloads_ == 0)
      downloads_ = with_room(*this, [&] { return context_->staging.demand(download_piece); });
    const Heap::Place staged = context_->staging.find(downloads_);
    for (int64_t done = 0; done < bytes; done += download_piece) {
      const int64_t piece = std::min(bytes - done, download_piece);
      with_room(*this, [&] {
        queue_->add(0, false, [&](Commands& commands) {
          commands.copy(staged, place_of(from + done), piece, false);
        });
      });
      synchronize();
      std::memcpy(to + done, staged.mapped, piece);
    }
  }

  const Hardware hardware_;
  const int64_t memory_bytes_;
  const DriverLifetime lifetime_{"Vulkan"};

  std::once_flag started_;
  std::optional<Context> context_;
  std::optional<Queue> queue_;
  Leftovers leftovers_;
  std::mutex download_mutex_;
  VkDeviceAddress downloads_ = 0;
  VkDeviceAddress cut_loops_ = 0;  ///< The word of SpirvDialect::limits_loops.
};

}  // namespace

GpuBackend* make_device(const Hardware& hardware, int ordinal) {
  return new Device(hardware, ordinal);
}

}  // namespace ferry::core::vulkan
