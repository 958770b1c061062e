#pragma once

// What a module in lib/ferry/ offers, and how the core reaches it.

#include <string>
#include <string_view>
#include <vector>

#include "device/candidate.hpp"
#include "ferry/export.hpp"

namespace ferry::core {

class Examination;

/// A copy of a vendor's library besides the one that the status describes.
struct OtherInstall {
  std::string path, version;
  std::string verdict;  ///< Why it lost.
};

struct ExtensionStatus {
  bool functional = false;
  std::string path;     ///< Of the vendor's library, even a rejected one.
  std::string version;  ///< Likewise.
  std::string reason;   ///< Why it does not work: a clause, with no full stop.
  std::string fix;      ///< What would make it work: whole sentences.
  std::vector<OtherInstall> others;
  /// Its devices are all really CPUs, so a search for a GPU need not load their driver.
  bool has_only_cpus = false;
};

/// Made on first use and never destroyed. Any thread may call it.
class Extension {
 public:
  virtual ~Extension() = default;

  /// Looks for the vendor's library on the first call. Never throws or prints.
  virtual ExtensionStatus status() = 0;
  /// Called only if it is functional.
  virtual std::vector<Backend*> devices() { return {}; }
  /// Its ways to solve the problem on that device, the likeliest to be fastest first.
  /// Called only if it is functional, and only for Matmul and Convolution.
  virtual std::vector<Candidate> candidates(Backend& /*device*/, const Problem& /*problem*/) {
    return {};
  }
  /// Called in the probe's child process, to load and try one install. Throws if it is unfit.
  virtual void examine(Examination& /*examination*/) {}
};

/// Each module defines one, named `ferry_module`, with FERRY_MODULE.
struct ModuleEntry {
  int major, minor;  ///< The ferry that it was compiled against.
  Extension* (*create)();
};

#define FERRY_MODULE(ExtensionType)                                       \
  extern "C" FERRY_EXPORT const ferry::core::ModuleEntry ferry_module = { \
      FERRY_VERSION_MAJOR, FERRY_VERSION_MINOR,                           \
      []() -> ferry::core::Extension* { return new (ExtensionType); }}

/// The extensions that ferry knows, whether or not this build has them.
std::vector<std::string> extension_names();
/// The extensions that supply GPUs, the preferred one first.
std::vector<std::string> device_kinds();
bool is_device_kind(std::string_view name);

/// The extension itself, before it has looked for anything. Throws DeviceError for an unknown name.
Extension& extension_named(std::string_view name);

/// Loads the module on the first call. Never throws or prints; an unknown name is not functional.
ExtensionStatus extension_status(std::string_view name);

/// The extension's devices; none if it is not functional.
std::vector<Backend*> extension_devices(std::string_view name);

/// The candidates of the extension that serves such problems on this kind of device. Warns once if
/// its library is installed but unusable; throws if that is the cuDNN that FERRY_CUDNN_DIR demands.
std::vector<Candidate> extension_candidates(Backend& device, const Problem& problem);

}  // namespace ferry::core
