#include "ferry/device.hpp"

#include "backends/cpu/cpu.hpp"
#include "base/format.hpp"
#include "ferry/moving.hpp"
#include "platform/environment.hpp"
#include "plugins/extension.hpp"
#include "tensor/data.hpp"
#include "tensor/diagnostics/bad_indices.hpp"
#include "tensor/placement.hpp"

namespace ferry {
namespace {

using core::Backend;

std::atomic<Backend*> chosen_by_program = nullptr;
std::atomic<int> local_rank = 0;

/// Null if the extension has none. It is integrated only if they all are.
Backend* own_gpu(const std::string& extension) {
  std::vector<Backend*> gpus = core::extension_devices(extension);
  std::erase_if(gpus, [](Backend* backend) { return core::target_of(*backend)->runs_on_host; });
  const auto is_integrated = [](Backend* backend) {
    return core::target_of(*backend)->is_integrated;
  };
  if (!std::ranges::all_of(gpus, is_integrated)) std::erase_if(gpus, is_integrated);
  return gpus.empty() ? nullptr : gpus[local_rank % gpus.size()];
}

Backend& named_backend(const std::string& name) {
  if (name == "cpu") return core::cpu::backend();
  const std::string extension = name.substr(0, name.find(':'));
  if (!core::is_device_kind(extension)) {
    throw DeviceError(fmt::format("There is no device called '{}'. Use auto, cpu, {}[:N].", name,
                                  fmt::join(core::device_kinds(), "[:N], ")));
  }
  if (!functional(extension)) {
    throw DeviceError(fmt::format("Cannot use {}: {}", name, why_not(extension)));
  }
  if (Backend* own = own_gpu(extension); own != nullptr && name == extension) return *own;
  std::string names;
  for (Backend* backend : core::extension_devices(extension)) {
    if (name == extension || name == backend->name()) return *backend;
    names += (names.empty() ? "" : ", ") + backend->name();
  }
  throw DeviceError(
      fmt::format("There is no device called '{}'. {} has: {}.", name, extension, names));
}

Backend* first_gpu() {
  Backend* integrated = nullptr;
  for (const std::string& extension : core::device_kinds()) {
    if (core::extension_status(extension).has_only_cpus) continue;
    Backend* backend = own_gpu(extension);
    if (backend != nullptr && !core::target_of(*backend)->is_integrated) return backend;
    if (integrated == nullptr) integrated = backend;
  }
  return integrated;
}

/// The device that `gpu_backend` or FERRY_DEVICE names; null if they leave the choice to ferry.
Backend* chosen_by_user() {
  if (Backend* backend = chosen_by_program) return backend;
  const std::string name = core::environment("FERRY_DEVICE");
  if (name.empty() || name == "auto") return nullptr;
  try {
    return &named_backend(name);
  } catch (const DeviceError& error) {
    throw DeviceError(fmt::format("FERRY_DEVICE: {}", error.what()));
  }
}

}  // namespace

Device::Device() : backend_(&core::cpu::backend()) {}

Device::Device(const std::string& name)
    : backend_(name == "auto" ? default_device().backend_ : &named_backend(name)) {}

const std::string& Device::name() const { return Internals::backend(*this).name(); }

std::string Device::description() const { return Internals::backend(*this).description(); }

void Device::synchronize() const {
  Internals::backend(*this).synchronize();
  throw_bad_index(Internals::backend(*this));
}

int64_t Device::peak_reserved_bytes() const {
  return Internals::backend(*this).pool().usage().peak_reserved;
}

std::vector<Device> devices() {
  std::vector<Device> all = {Device()};
  for (const std::string& extension : core::device_kinds()) {
    for (Backend* backend : core::extension_devices(extension)) {
      all.push_back(Internals::device(*backend));
    }
  }
  return all;
}

Device default_device() {
  Backend* backend = chosen_by_user();
  if (backend == nullptr) backend = first_gpu();
  return backend != nullptr ? Internals::device(*backend) : Device();
}

Device gpu_device() {
  const Device device = default_device();
  if (device == Device() && chosen_by_user() == nullptr) {
    core::warn_once(
        fmt::format("using the CPU, as no GPU is usable. CUDA: {} (`ferry doctor` says more)",
                    core::extension_status("cuda").reason));
  }
  return device;
}

Device cuda_device() {
  const Backend* chosen = chosen_by_program;
  const bool names_one =
      (chosen != nullptr ? chosen->name() : core::environment("FERRY_DEVICE")).starts_with("cuda");
  return names_one ? default_device() : Device("cuda");
}

void take_gpu_by_local_rank(int rank) { local_rank = rank; }

std::vector<std::string> supported_gpu_backends() { return core::device_kinds(); }

void gpu_backend(const std::string& name) { chosen_by_program = &named_backend(name); }

void reset_gpu_device() { chosen_by_program = nullptr; }

bool functional() { return first_gpu() != nullptr; }

bool functional(const std::string& extension) {
  return core::extension_status(extension).functional;
}

std::string why_not(const std::string& extension) {
  const core::ExtensionStatus status = core::extension_status(extension);
  if (status.functional) return "";
  return status.fix.empty() ? status.reason : status.reason + ". " + status.fix;
}

}  // namespace ferry
