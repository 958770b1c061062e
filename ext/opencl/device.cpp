#include "device.hpp"

#include <atomic>
#include <deque>

#include "base/format.hpp"
#include "device/making_room.hpp"

namespace ferry::core::opencl {
namespace {

GpuTarget target_of(Handle device) {
  const auto type = device_number<uint64_t>(device, CL_DEVICE_TYPE);
  // Simulators claim to be of every type.
  GpuTarget target =
      opencl_target((type & CL_DEVICE_TYPE_CPU) != 0 || (type & CL_DEVICE_TYPE_GPU) == 0);
  target.maker = device_number<int>(device, CL_DEVICE_VENDOR_ID);
  target.multiprocessors =
      static_cast<int>(device_number<unsigned>(device, CL_DEVICE_MAX_COMPUTE_UNITS));
  target.max_block_threads =
      static_cast<int>(device_number<size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE));
  target.shared_bytes = device_number<int64_t>(device, CL_DEVICE_LOCAL_MEM_SIZE);
  target.has_f64 =
      device_text(device, CL_DEVICE_EXTENSIONS).find("cl_khr_fp64") != std::string::npos;
  target.has_fma = (device_number<uint64_t>(device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_FMA) != 0;
  target.largest_allocation = device_number<int64_t>(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  target.is_integrated = device_number<unsigned>(device, CL_DEVICE_HOST_UNIFIED_MEMORY) != 0;
  return target;
}

std::string build_options(Handle device) {
  const bool rounds = (device_number<uint64_t>(device, CL_DEVICE_SINGLE_FP_CONFIG) &
                       CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
  // Some drivers print their count of warnings on stderr.
  return rounds ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
}

bool means_full(int status) {
  return status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY;
}

class Device final : public GpuBackend {
 public:
  Device(const Hardware& hardware, int ordinal)
      : GpuBackend(DeviceKind::other_gpu, fmt::format("opencl:{}", ordinal)),
        hardware_(hardware),
        api_{table_of(hardware.device)},
        model_(device_text(hardware.device, CL_DEVICE_NAME)),
        memory_bytes_(device_number<int64_t>(hardware.device, CL_DEVICE_GLOBAL_MEM_SIZE)),
        target_(target_of(hardware.device)),
        build_options_(build_options(hardware.device)) {}

  std::string description() const override {
    return fmt::format("{}, {}", model_, format_bytes(memory_bytes_));
  }
  int64_t memory_bytes() const override { return memory_bytes_; }
  const GpuTarget& target() const override { return target_; }

  void* allocate(int64_t bytes) override {
    enter();
    if (bytes > target_.largest_allocation && bytes <= memory_bytes_)
      throw too_large_to_allocate(bytes, target_.largest_allocation);
    int status = 0;
    Handle buffer =
        api_.create_buffer.attempt(context_, CL_MEM_READ_WRITE, bytes, nullptr, &status);
    if (status == 0) {
      // Drivers take the memory only at its first use, too late for the pool to make room. A write
      // forces it; clEnqueueMigrateMemObjects, which is meant for this, crashes NVIDIA's driver.
      static constexpr char byte = 0;
      status = api_.write.attempt(queue_, buffer, false, 0, 1, &byte, 0, nullptr, nullptr);
      if (status == 0) return buffer;
      release(buffer);
    }
    if (!means_full(status) && status != CL_OUT_OF_RESOURCES && status != CL_INVALID_BUFFER_SIZE) {
      throw_failed_call("clCreateBuffer", explain(status));
    }
    // Buffers that were released come back only when the work that uses them is done.
    synchronize();
    return nullptr;
  }

  void release(void* handle) noexcept override {
    if (!lifetime_.is_over()) api_.release_buffer.attempt(handle);
  }

  void upload(Buffer to, const void* from, int64_t bytes) override {
    enter();
    if (bytes > largest_staged_upload) {
      api_.write(queue_, to.handle, true, to.offset, bytes, from, 0, nullptr, nullptr);
    } else if (bytes > 0) {
      upload_a_copy(to, static_cast<const char*>(from), bytes);
    }
  }

  void download(void* to, Buffer from, int64_t bytes) override {
    enter();
    if (bytes > 0)
      api_.read(queue_, from.handle, true, from.offset, bytes, to, 0, nullptr, nullptr);
    synchronize();
  }

  void copy(Buffer to, Buffer from, int64_t bytes) override {
    enter();
    if (bytes == 0) return;
    api_.copy(queue_, from.handle, to.handle, from.offset, to.offset, bytes, 0, nullptr, nullptr);
  }

  void synchronize() override {
    enter();
    leftovers_.clear_after([this] { api_.finish(queue_); });
  }

  std::shared_ptr<const GpuProgram> build(const KernelSource& source) override {
    enter();
    if (leftovers_.are_many()) synchronize();
    return with_room(*this, [&] { return std::make_shared<Program>(*this, source); });
  }

 private:
  static constexpr int64_t largest_staged_upload = 4 << 20;
  static constexpr size_t most_staged_uploads = 8;

  struct StagedUpload {
    std::vector<char> bytes;
    Handle done;
  };

  class Program final : public GpuProgram {
   public:
    Program(Device& device, const KernelSource& source)
        : device_(device), name_(source.name), block_threads_(source.block_threads) {
      const Api& api = device.api_;
      const char* text = source.text.c_str();
      program_ =
          device.own(api.create_program(device.context_, 1, &text, nullptr), api.release_program);
      Handle hardware = device.hardware_.device;
      const int status = api.build_program.attempt(program_.get(), 1, &hardware,
                                                   device.build_options_.c_str(), nullptr, nullptr);
      if (means_full(status)) api.build_program.check(status);
      if (status != 0) {
        throw DeviceError(
            fmt::format("Cannot build the kernel {}: {}\n{}", name_, explain(status),
                        text_info(api.build_info, program_.get(), hardware, CL_PROGRAM_BUILD_LOG)));
      }
      kernel_ = device.own(api.create_kernel(program_.get(), name_.c_str()), api.release_kernel);
      api.group_info(kernel_.get(), hardware, CL_KERNEL_WORK_GROUP_SIZE, sizeof most_threads_,
                     &most_threads_, nullptr);
    }

    int max_block_threads() const override { return static_cast<int>(most_threads_); }

    void launch(int64_t blocks, std::span<const Buffer> buffers, std::span<const int64_t> scalars,
                std::span<const TensorMap> /*maps*/) const override {
      device_.enter();
      if (blocks == 0) return;
      const Api& api = device_.api_;
      // The arguments are kept in the kernel object until the launch is queued.
      const std::lock_guard lock(mutex_);
      unsigned place = 0;
      const auto pass = [&](const auto& value) {
        api.set_argument(kernel_.get(), place++, sizeof(int64_t), &value);
      };
      for (const Buffer& buffer : buffers) {
        pass(buffer.handle);
        pass(buffer.offset);
      }
      for (const int64_t scalar : scalars) pass(scalar);
      const size_t threads = blocks * block_threads_;
      with_room(device_, [&] {
        const int status = api.launch.attempt(device_.queue_, kernel_.get(), 1, nullptr, &threads,
                                              &block_threads_, 0, nullptr, nullptr);
        if (means_full(status)) api.launch.check(status);
        if (status != 0) {
          throw DeviceError(fmt::format("Cannot launch the kernel {} on {}: {}", name_,
                                        device_.name(), explain(status)));
        }
      });
    }

   private:
    Device& device_;
    std::string name_;
    size_t block_threads_, most_threads_ = 0;
    std::shared_ptr<void> program_, kernel_;
    mutable std::mutex mutex_;
  };

  void enter() {
    lifetime_.check();
    if (queue_ != nullptr) return;
    const std::lock_guard lock(mutex_);
    const intptr_t properties[] = {CL_CONTEXT_PLATFORM,
                                   reinterpret_cast<intptr_t>(hardware_.platform), 0};
    if (context_ == nullptr) {
      context_ = api_.create_context(properties, 1, &hardware_.device, nullptr, nullptr);
    }
    if (queue_ == nullptr) queue_ = api_.create_queue(context_, hardware_.device, 0);
  }

  std::shared_ptr<void> own(Handle object, const Call<Handle>& release) {
    return {object, [this, &release](Handle unused) {
              if (lifetime_.is_over()) return;
              leftovers_.add([&release, unused] { release.attempt(unused); });
            }};
  }

  /// A blocking write would wait for all that is queued.
  void upload_a_copy(Buffer to, const char* from, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    if (staged_.size() == most_staged_uploads) {
      api_.wait_for_events(1, &staged_.front().done);
      api_.release_event(staged_.front().done);
      staged_.pop_front();
    }
    StagedUpload staged{{from, from + bytes}, nullptr};
    api_.write(queue_, to.handle, false, to.offset, bytes, staged.bytes.data(), 0, nullptr,
               &staged.done);
    staged_.push_back(std::move(staged));
    api_.flush(queue_);
  }

  const Hardware hardware_;
  const Api api_;
  const std::string model_;
  const int64_t memory_bytes_;
  const GpuTarget target_;
  const std::string build_options_;
  const DriverLifetime lifetime_{"OpenCL"};

  std::mutex mutex_;
  Handle context_ = nullptr;
  std::atomic<Handle> queue_ = nullptr;
  std::deque<StagedUpload> staged_;
  Leftovers leftovers_;
};

}  // namespace

GpuBackend* make_device(const Hardware& hardware, int ordinal) {
  return new Device(hardware, ordinal);
}

}  // namespace ferry::core::opencl
