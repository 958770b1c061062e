#include "plugins/extension.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "device.hpp"
#include "drivers.hpp"
#include "platform/environment.hpp"
#include "platform/machine/gpus.hpp"
#include "plugins/discovery.hpp"
#include "trials.hpp"

namespace ferry::core::vulkan {
namespace {

constexpr const char* loader_name = "libvulkan.so.1";
constexpr const char* no_device = "the driver sees no device";
constexpr const char* update =
    "Install a current driver for your GPU, and check that you may open its files in /dev (the "
    "groups render and video).";
/// A fact with this before a device's model has what its trials found.
const std::string model_prefix = "model ";

/// Those that ferry can use. `objection` becomes what is wrong with the last of the others.
std::vector<Hardware> usable_hardware(const Api& api, std::string& objection) {
  // With no device at all, the loader fails.
  uint32_t count = 0;
  if (api.EnumeratePhysicalDevices.attempt(api.source.instance, &count, nullptr) < 0) return {};
  std::vector<Hardware> usable;
  for (VkPhysicalDevice physical :
       listed<VkPhysicalDevice>(api.EnumeratePhysicalDevices, api.source.instance)) {
    try {
      usable.emplace_back(api, physical);
    } catch (const DeviceError& error) {
      objection = error.what();
    }
  }
  return usable;
}

/// Every driver that passes is used: each has its own devices.
class VulkanExtension final : public Extension {
 public:
  ExtensionStatus status() override {
    const std::vector<std::string> manifests = installed_drivers(),
                                   loaders = find_libraries(loader_name);
    if (manifests.empty()) {
      return {.reason = "no Vulkan driver is installed",
              .fix =
                  "Install the one for your GPU: mesa-vulkan-drivers for AMD's and Intel's, or "
                  "nvidia-vulkan-icd."};
    }
    if (loaders.empty()) {
      return {.reason = fmt::format("Vulkan's loader, {}, was not found", loader_name),
              .fix = "Install it: libvulkan1 in Debian, or libvulkan-loader in conda-forge."};
    }
    loader_ = loaders[0];
    std::vector<ExtensionStatus> drivers;
    drivers.reserve(manifests.size());
    for (const std::string& manifest : manifests) drivers.push_back(probed(manifest));
    // Mesa installs drivers for GPUs that the machine does not have, and those say the least.
    std::ranges::stable_sort(drivers, {}, [](const ExtensionStatus& driver) {
      return std::tuple(!driver.functional, driver.has_only_cpus,
                        driver.reason.ends_with(no_device));
    });
    ExtensionStatus status = drivers[0];
    for (const ExtensionStatus& driver : std::span(drivers).subspan(1)) {
      status.others.push_back(
          {driver.path, driver.version, driver.functional ? "it is used too" : driver.reason});
    }
    // The pass may be remembered from before a GPU was hidden.
    if (status.functional && !status.has_only_cpus && devices().empty())
      reject(status, Unfit(objection_, update));
    return status;
  }

  std::vector<Backend*> devices() override {
    std::call_once(started_, [this] {
      try {
        add_devices(usable_hardware(
            start_instance(loader_, must_restrict_ ? fit_drivers_ : std::vector<std::string>()),
            objection_));
      } catch (const Error& error) {
        objection_ = error.what();
        warn_once(fmt::format("going on without Vulkan: {}", objection_));
      }
    });
    return devices_;
  }

  void examine(Examination& examination) override {
    std::vector<Hardware> all;
    try {
      load_driver(examination.file);
      examination.begin("listing its devices");
      all = usable_hardware(start_instance(examination.given["loader"], {examination.file}),
                            objection_);
    } catch (const DeviceError& error) {
      objection_ = error.what();
    }
    // To have nothing to offer is harmless. As a pass it is remembered, and costs no child next
    // time.
    if (all.empty()) return examination.note("idle", objection_);
    examination.note("version", all[0].version);
    std::exception_ptr first_failure;
    bool has_passed = false, has_gpu = false;
    for (const Hardware& hardware : all) {
      if (examination.noted.contains(model_prefix + hardware.model)) continue;
      try {
        devices_.push_back(make_device(hardware, static_cast<int>(devices_.size())));
        examination.note(model_prefix + hardware.model,
                         try_device(static_cast<GpuBackend&>(*devices_.back()), examination));
        has_passed = true;
        has_gpu = has_gpu || !hardware.target.runs_on_host;
      } catch (const Error&) {
        // It may be busy or full, and another may do.
        if (!first_failure) first_failure = std::current_exception();
      }
    }
    if (!has_passed) std::rethrow_exception(first_failure);
    if (!has_gpu) examination.note("only CPUs", "yes");
  }

 private:
  ExtensionStatus probed(const std::string& manifest) {
    Facts given = {{"loader", loader_}, {"GPUs", gpu_device_files()}};
    // These change which devices there are, or what they are tried with.
    for (const char* variable : {"FERRY_DISABLE", "LP_NATIVE_VECTOR_WIDTH", "MESA_VK_DEVICE_SELECT",
                                 "DRI_PRIME", "RADV_PERFTEST", "__EGL_VENDOR_LIBRARY_FILENAMES"}) {
      given[variable] = environment(variable);
    }
    auto [status, facts] = probe("vulkan", manifest, given);
    must_restrict_ = must_restrict_ || !status.functional;
    if (status.functional && facts.contains("idle")) reject(status, Unfit(facts["idle"], update));
    if (!status.functional) return status;
    status.has_only_cpus = facts.contains("only CPUs");
    fit_drivers_.push_back(manifest);
    findings_.merge(facts);
    return status;
  }

  void add_devices(std::vector<Hardware> all) {
    std::ranges::stable_sort(all, {}, [](const Hardware& one) {
      return std::pair(one.target.runs_on_host, one.target.is_integrated);
    });
    std::set<decltype(Hardware::uuid)> seen;
    for (Hardware& hardware : all) {
      const auto found = findings_.find(model_prefix + hardware.model);
      // Two drivers may serve one GPU.
      if (found == findings_.end() || !seen.insert(hardware.uuid).second) continue;
      apply_findings(found->second, hardware.target);
      devices_.push_back(make_device(hardware, static_cast<int>(devices_.size())));
    }
  }

  std::string loader_, objection_ = no_device;
  std::vector<std::string> fit_drivers_;
  /// The loader would load a driver that has failed, unless it is told which to keep to.
  bool must_restrict_ = false;
  Facts findings_;
  std::once_flag started_;
  std::vector<Backend*> devices_;
};

}  // namespace
}  // namespace ferry::core::vulkan

FERRY_MODULE(ferry::core::vulkan::VulkanExtension);
