#include "plugins/extension.hpp"

#include <fmt/ranges.h>

#include <mutex>

#include "base/format.hpp"
#include "platform/environment.hpp"
#include "platform/forks.hpp"
#include "platform/limits/memory.hpp"
#include "platform/shared_library.hpp"

namespace ferry::core {
namespace {

struct KnownExtension {
  std::string_view name;
  /// What its module is built with; empty if every build has it.
  std::string_view build_package;
  /// It supplies a kind of device, which has its name. `auto` tries them in this order.
  bool is_device_kind = false;
};

constexpr KnownExtension known_extensions[] = {{"onednn", "libdnnl-dev"},
                                               {.name = "cuda", .is_device_kind = true},
                                               {"cublas"},
                                               {"cudnn"},
                                               {"vulkan", "libvulkan-dev", true},
                                               {.name = "opencl", .is_device_kind = true},
                                               {"nccl"},
                                               {"mpi", "libopenmpi-dev"},
                                               {"tiff", "libtiff-dev"},
                                               {"curl", "libcurl4-openssl-dev with libssl-dev"}};

/// Stands in for an extension whose module cannot be used.
class Absent final : public Extension {
 public:
  /// With a `path`, going without it costs a warning.
  Absent(std::string reason, std::string fix, std::string path = {})
      : status_{.path = std::move(path), .reason = std::move(reason), .fix = std::move(fix)} {}
  ExtensionStatus status() override { return status_; }

 private:
  ExtensionStatus status_;
};

Extension* load_module(const KnownExtension& known) {
  if (environment_lists("FERRY_DISABLE", known.name)) {
    return new Absent("FERRY_DISABLE turns it off",
                      fmt::format("Take {} out of FERRY_DISABLE.", known.name));
  }
  const std::string file = module_folder() / fmt::format("{}.so", known.name);
  const std::string rebuild =
      known.build_package.empty()
          ? "Install the library and its modules from one build of ferry."
          : fmt::format("Install {}, then build and install ferry again.", known.build_package);
  std::error_code unreadable;
  if (!std::filesystem::exists(file, unreadable)) {
    return new Absent(fmt::format("this ferry has no module {}", file), rebuild);
  }
  try {
    const ModuleEntry& entry = *SharedLibrary(file).symbol<const ModuleEntry>("ferry_module");
    if (entry.major == FERRY_VERSION_MAJOR && entry.minor <= FERRY_VERSION_MINOR) {
      return entry.create();
    }
    return new Absent(
        fmt::format("{0} needs ferry {1}.{2} or a later {1}.x, and ferry {3} is loaded", file,
                    entry.major, entry.minor, FERRY_VERSION),
        rebuild);
  } catch (const Error& error) {
    const std::string reason = fmt::format("cannot load the module {}: {}", file, error.what());
    if (reason.find("failed to map segment") != std::string::npos) {
      const MemoryLimit limit = tightest_memory_limit();
      return new Absent(reason,
                        fmt::format("Raise {}, which is {}, or install ferry on a file system "
                                    "that may hold programs.",
                                    limit.name, format_bytes(limit.bytes)),
                        file);
    }
    if (reason.find("libstdc++") != std::string::npos) {
      return new Absent(
          reason,
          fmt::format("The program's C++ runtime is older than the one that ferry came with. Put "
                      "{} first in its run path, or in LD_LIBRARY_PATH.",
                      module_folder().string()),
          file);
    }
    const std::string install =
        fmt::format("Install {}, which brings the library that it needs.", known.build_package);
    return new Absent(reason, known.build_package.empty() ? rebuild : install);
  }
}

/// Each has its own locks, so that one extension may ask about another.
class Slot {
 public:
  Extension& extension() {
    const ForkGuard guard;
    std::call_once(loaded_, [this] { extension_ = load_module(*known); });
    return *extension_;
  }
  const ExtensionStatus& status() {
    const ForkGuard guard;
    std::call_once(asked_, [this] { status_ = extension().status(); });
    return status_;
  }

  const KnownExtension* known = nullptr;

 private:
  std::once_flag loaded_, asked_;
  Extension* extension_ = nullptr;
  ExtensionStatus status_;
};

/// Null for an unknown name.
Slot* slot_for(std::string_view name) {
  const ForkGuard guard;
  static const auto slots = [] {
    const std::span all(new Slot[std::size(known_extensions)], std::size(known_extensions));
    for (size_t i = 0; i < all.size(); ++i) all[i].known = &known_extensions[i];
    return all;
  }();
  for (Slot& slot : slots) {
    if (slot.known->name == name) return &slot;
  }
  return nullptr;
}

/// Someone who names a cuDNN wants that one, and would not notice a run without it.
void require_named_cudnn() {
  if (environment("FERRY_CUDNN_DIR").empty() || environment_lists("FERRY_DISABLE", "cudnn")) return;
  const ExtensionStatus& status = slot_for("cudnn")->status();
  if (status.functional) return;
  throw DeviceError(fmt::format("The cuDNN that FERRY_CUDNN_DIR names cannot be used: {}. {}",
                                status.reason, status.fix));
}

/// The only extension that is asked about such a problem, so that no other is loaded for it.
std::string_view extension_serving(const Backend& device, const Problem& problem) {
  const bool convolves = std::holds_alternative<Convolution>(problem.root);
  if (!convolves && !std::holds_alternative<Matmul>(problem.root)) return {};
  if (device.kind() == DeviceKind::cpu) return "onednn";
  if (device.kind() == DeviceKind::cuda) return convolves ? "cudnn" : "cublas";
  return {};
}

}  // namespace

std::vector<std::string> extension_names() {
  std::vector<std::string> names;
  for (const KnownExtension& known : known_extensions) names.emplace_back(known.name);
  return names;
}

std::vector<std::string> device_kinds() {
  std::vector<std::string> names;
  for (const KnownExtension& known : known_extensions) {
    if (known.is_device_kind) names.emplace_back(known.name);
  }
  return names;
}

bool is_device_kind(std::string_view name) {
  const Slot* slot = slot_for(name);
  return slot != nullptr && slot->known->is_device_kind;
}

Extension& extension_named(std::string_view name) {
  Slot* slot = slot_for(name);
  if (slot == nullptr) throw DeviceError(extension_status(name).reason);
  return slot->extension();
}

ExtensionStatus extension_status(std::string_view name) {
  if (Slot* slot = slot_for(name)) return slot->status();
  return {.reason = fmt::format("there is no extension named \"{}\"", name),
          .fix = fmt::format("Name one of {}.", fmt::join(extension_names(), ", "))};
}

std::vector<Backend*> extension_devices(std::string_view name) {
  Slot* slot = slot_for(name);
  if (slot == nullptr || !slot->status().functional) return {};
  return slot->extension().devices();
}

std::vector<Candidate> extension_candidates(Backend& device, const Problem& problem) {
  if (device.kind() == DeviceKind::cuda) require_named_cudnn();
  Slot* slot = slot_for(extension_serving(device, problem));
  if (slot == nullptr) return {};
  const ExtensionStatus& status = slot->status();
  if (status.functional) return slot->extension().candidates(device, problem);
  if (!status.path.empty()) {
    warn_once(
        fmt::format("going on without {}: {}. {}", slot->known->name, status.reason, status.fix));
  }
  return {};
}

}  // namespace ferry::core
