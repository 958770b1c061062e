// What works on this machine, as JSON and as text.

#include <fmt/format.h>

#include "base/json.hpp"
#include "ferry/device.hpp"
#include "platform/environment.hpp"

#include "platform/machine/gpus.hpp"
#include "platform/machine/identity.hpp"
#include "plugins/probe.hpp"

namespace ferry {
namespace {

using core::Json;

/// Those that bear on what is found.
constexpr const char* variables[] = {
    "FERRY_DEVICE",      "FERRY_DISABLE",   "FERRY_CUDNN_DIR",      "FERRY_LIBRARY_PATH",
    "LD_LIBRARY_PATH",   "LD_PRELOAD",      "CUDA_VISIBLE_DEVICES", "CUDA_HOME",
    "CONDA_PREFIX",      "VIRTUAL_ENV",     "OCL_ICD_VENDORS",      "OCL_ICD_FILENAMES",
    "RUSTICL_ENABLE",    "VK_DRIVER_FILES", "VK_ICD_FILENAMES",     "VK_ADD_DRIVER_FILES",
    "VK_INSTANCE_LAYERS"};

Json describe_extension(const std::string& name) {
  const core::ExtensionStatus status = core::extension_status(name);
  Json others = Json::array();
  for (const core::OtherInstall& other : status.others) {
    others.push_back(
        {{"path", other.path}, {"version", other.version}, {"verdict", other.verdict}});
  }
  return {{"functional", status.functional}, {"path", status.path}, {"version", status.version},
          {"reason", status.reason},         {"fix", status.fix},   {"others", others}};
}

Json describe_idle_gpus() {
  std::vector<int> served;
  for (const std::string& extension : core::device_kinds()) {
    for (core::Backend* device : core::extension_devices(extension)) {
      const core::GpuTarget& target = static_cast<core::GpuBackend*>(device)->target();
      if (!target.runs_on_host) served.push_back(target.maker);
    }
  }
  Json idle = Json::array();
  for (const core::IdleGpu& gpu : core::gpus_without_runtime(served)) {
    idle.push_back({{"gpu", gpu.description}, {"fix", gpu.fix}});
  }
  return idle;
}

Json examine_machine() {
  Json report = {{"version", FERRY_VERSION},
                 {"system", core::system_description()},
                 {"default_device", nullptr}};
  try {
    report["default_device"] = default_device().name();
  } catch (const DeviceError& error) {
    report["default_device_error"] = error.what();
  }
  for (const Device& device : devices()) report["devices"][device.name()] = device.description();
  for (const std::string& name : core::extension_names()) {
    report["extensions"][name] = describe_extension(name);
  }
  report["gpus_without_runtime"] = describe_idle_gpus();
  report["environment"] = Json::object();
  for (const char* variable : variables) {
    if (std::getenv(variable) != nullptr)
      report["environment"][variable] = core::environment(variable);
  }
  return report;
}

std::string text(const Json& value) { return value.get<std::string>(); }

std::string row(const std::string& label, const std::string& words) {
  return fmt::format("  {:<10}{}\n", label, words);
}

/// "9.1.0 at /usr/lib/libcudnn.so.9", or as much of that as is known.
std::string whereabouts(const Json& install) {
  const std::string version = text(install["version"]);
  const std::string path = text(install["path"]);
  return version + (version.empty() || path.empty() ? "" : " at ") + path;
}

std::string extension_rows(const std::string& name, const Json& extension) {
  const std::string place = whereabouts(extension);
  std::string rows = row(name, (extension["functional"].get<bool>() ? "works" : "does not work") +
                                   (place.empty() ? "" : ": " + place));
  for (const char* key : {"reason", "fix"}) {
    const std::string words = text(extension[key]);
    if (!words.empty()) rows += row("", fmt::format("{}: {}", key, words));
  }
  for (const Json& other : extension["others"]) {
    rows += row("", fmt::format("also seen: {}", whereabouts(other)));
    rows += row("", "  " + text(other["verdict"]));
  }
  return rows;
}

std::string page_of(const Json& report) {
  std::string page =
      fmt::format("ferry {} on {}\n\nDevices\n", text(report["version"]), text(report["system"]));
  for (const auto& device : report["devices"].items()) {
    const bool is_default = report["default_device"] == device.key();
    page += row(device.key(), text(device.value()) + (is_default ? " (the default)" : ""));
  }
  if (report.contains("default_device_error")) {
    page += row("default", text(report["default_device_error"]));
  }
  for (const Json& gpu : report["gpus_without_runtime"]) {
    page += row("unused", text(gpu["gpu"]) + " has no working runtime");
    page += row("", "fix: " + text(gpu["fix"]));
  }
  page += "\nExtensions\n";
  for (const auto& extension : report["extensions"].items()) {
    page += extension_rows(extension.key(), extension.value());
  }
  if (!report["environment"].empty()) page += "\nEnvironment\n";
  for (const auto& variable : report["environment"].items()) {
    page += fmt::format("  {}={}\n", variable.key(), text(variable.value()));
  }
  return page;
}

}  // namespace

std::string doctor_report(const DoctorOptions& options) {
  core::probe_thoroughly();
  const Json report = examine_machine();
  return options.json ? core::to_text(report) + "\n" : page_of(report);
}

}  // namespace ferry
