#include "program.hpp"

#include <fmt/format.h>

#include <limits>

#include "base/disk_cache.hpp"
#include "device/making_room.hpp"
#include "ferry/error.hpp"
#include "platform/environment.hpp"
#include "tensor_map.hpp"

namespace ferry::core::cuda {
namespace {

/// Goes through the linker because cuModuleLoadData compiles under a lock that all threads share.
std::string compile(const Api& api, const KernelSource& source) {
  std::string log(16384, '\0');
  int options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {log.data(), reinterpret_cast<void*>(log.size() - 1)};
  Handle link = nullptr;
  api.create_link(std::size(options), options, values, &link);
  const std::shared_ptr<void> owner(link, [&](Handle done) { api.destroy_link.attempt(done); });
  try {
    api.add_to_link(link, CU_JIT_INPUT_PTX, const_cast<char*>(source.text.c_str()),
                    source.text.size() + 1, source.name.c_str(), 0, nullptr, nullptr);
    void* binary = nullptr;
    size_t bytes = 0;
    api.complete_link(link, &binary, &bytes);
    return {static_cast<const char*>(binary), bytes};
  } catch (const OutOfMemoryError&) {
    throw;
  } catch (const DeviceError& error) {
    throw DeviceError(
        fmt::format("Cannot build the kernel {}: {}\n{}", source.name, error.what(), log.c_str()));
  }
}

Handle load_module(const Driver& driver, CudaBackend& device, const KernelSource& source) {
  constexpr const char* topic = "kernels";
  const bool uses_cache = !driver.identity.empty();
  const std::string key =
      fmt::format("{}\n{}\n{}", driver.identity, device.description(), source.text);
  Handle module = nullptr;
  const std::optional<std::string> kept = uses_cache ? read_cache(topic, key) : std::nullopt;
  if (kept) {
    const int status = driver.api.load_module.attempt(&module, kept->data());
    if (status == 0) return module;
    if (status == CUDA_ERROR_OUT_OF_MEMORY) driver.api.load_module.check(status);
  }

  log_line("select", fmt::format("compiling the kernel {} for {}", source.name, device.name()));
  const std::string binary = compile(driver.api, source);
  driver.api.load_module(&module, binary.data());
  if (uses_cache) write_cache(topic, key, binary);
  return module;
}

class Program final : public GpuProgram {
 public:
  Program(const Driver& driver, CudaBackend& device, const KernelSource& source)
      : api_(driver.api),
        hopper_(driver.hopper),
        device_(device),
        name_(source.name),
        block_threads_(source.block_threads),
        shared_bytes_(static_cast<int>(source.dynamic_shared_bytes)),
        starts_early_(source.starts_early),
        is_cooperative_(source.is_cooperative) {
    const CudaBackend::Scope scope(device);
    Handle module = nullptr;
    if (source.is_whole_program) {
      // Threads can load libraries side by side. That gives no binary to keep, but the driver has a
      // cache of its own.
      Handle library = nullptr;
      hopper_->load_library(&library, source.text.c_str(), nullptr, nullptr, 0, nullptr, nullptr,
                            0);
      code_ = device.own(library, hopper_->unload_library);
      hopper_->module_of_library(&module, library);
    } else {
      module = load_module(driver, device, source);
      code_ = device.own(module, api_.unload_module);
    }
    api_.get_function(&function_, module, name_.c_str());
    // Without this a block may have 48 KB, its static shared memory included.
    if (shared_bytes_ > 0) {
      api_.set_function_attribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                  shared_bytes_);
    }
  }

  void launch(int64_t blocks, std::span<const Buffer> buffers, std::span<const int64_t> scalars,
              std::span<const TensorMap> maps) const override {
    if (blocks == 0) return;
    if (blocks > std::numeric_limits<int32_t>::max()) {
      throw DeviceError(
          fmt::format("The kernel {} needs {} blocks; a grid has under 2^31.", name_, blocks));
    }
    std::vector<int64_t> values;
    values.reserve(buffers.size() + scalars.size() + 1);
    for (const Buffer& buffer : buffers) {
      values.push_back(reinterpret_cast<int64_t>(buffer.address()));
    }
    values.insert(values.end(), scalars.begin(), scalars.end());
    if (starts_early_) values.push_back(0);
    std::vector<void*> parameters(values.size());
    for (size_t i = 0; i < values.size(); ++i) parameters[i] = &values[i];

    const CudaBackend::Scope scope(device_);
    std::vector<EncodedMap> encoded_maps(maps.size());
    for (size_t i = 0; i < maps.size(); ++i) {
      encoded_maps[i] = encoded(*hopper_, maps[i], buffers[maps[i].buffer]);
      parameters.push_back(&encoded_maps[i]);
    }
    with_room(device_, [&] {
      bool may_overlap = false;
      Handle stream = starts_early_ ? scope.stream_for_early_start(may_overlap) : scope.stream();
      // A large grid has the GPU full, and would only pay for each block's fence.
      if (may_overlap && blocks <= 16 * int64_t{device_.target().multiprocessors})
        values.back() = 1;
      const int status = try_launch(static_cast<unsigned>(blocks), stream, parameters.data());
      if (status == CUDA_ERROR_OUT_OF_MEMORY) api_.launch.check(status);
      if (status != 0) {
        throw DeviceError(fmt::format("Cannot launch the kernel {} on {}: {}", name_,
                                      device_.name(), explain(status)));
      }
    });
  }

 private:
  int try_launch(unsigned blocks, Handle stream, void** parameters) const {
    if (is_cooperative_) {
      return api_.launch_cooperative.attempt(function_, blocks, 1, 1, block_threads_, 1, 1,
                                             shared_bytes_, stream, parameters);
    }
    if (!starts_early_) {
      return api_.launch.attempt(function_, blocks, 1, 1, block_threads_, 1, 1, shared_bytes_,
                                 stream, parameters, nullptr);
    }
    LaunchAttribute overlap{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
    const LaunchConfig config{{blocks, 1, 1},
                              {static_cast<unsigned>(block_threads_), 1, 1},
                              static_cast<unsigned>(shared_bytes_),
                              stream,
                              &overlap,
                              1};
    return hopper_->launch.attempt(&config, function_, parameters, nullptr);
  }

  const Api& api_;
  const std::optional<HopperApi>& hopper_;
  CudaBackend& device_;
  std::string name_;
  int block_threads_, shared_bytes_;
  bool starts_early_, is_cooperative_;
  std::shared_ptr<void> code_;
  Handle function_ = nullptr;
};

}  // namespace

std::shared_ptr<const GpuProgram> build_program(const Driver& driver, CudaBackend& device,
                                                const KernelSource& source) {
  return with_room(device, [&] { return std::make_shared<Program>(driver, device, source); });
}

}  // namespace ferry::core::cuda
