#include "runtime/extension.hpp"

#include <fmt/format.h>

#include <mutex>

#include "base/environment.hpp"
#include "base/shared_library.hpp"

namespace ferry::core {
namespace {

struct KnownExtension {
  std::string_view name;
  /// What its module is built with; empty if every build has it.
  std::string_view build_package;
};

constexpr KnownExtension known_extensions[] = {
    {"onednn", "libdnnl-dev"}, {"cuda"}, {"cublas"}, {"cudnn"}, {"opencl"}, {"nccl"},
    {"mpi", "libopenmpi-dev"}};

/// Stands in for an extension whose module cannot be used.
class Absent final : public Extension {
 public:
  Absent(std::string reason, std::string fix)
      : status_{.reason = std::move(reason), .fix = std::move(fix)} {}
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
    return new Absent(fmt::format("cannot load the module {}: {}", file, error.what()), rebuild);
  }
}

struct Loaded {
  std::once_flag once;
  Extension* extension = nullptr;
  ExtensionStatus status;
};

/// Null for an unknown name. Each has its own lock, so that one extension may ask for another.
const Loaded* loaded(std::string_view name) {
  static auto* const slots = new Loaded[std::size(known_extensions)];
  for (size_t i = 0; i < std::size(known_extensions); ++i) {
    if (known_extensions[i].name != name) continue;
    Loaded& slot = slots[i];
    std::call_once(slot.once, [&] {
      slot.extension = load_module(known_extensions[i]);
      slot.status = slot.extension->status();
    });
    return &slot;
  }
  return nullptr;
}

Extension* functional_extension(std::string_view name) {
  const Loaded* slot = loaded(name);
  return slot != nullptr && slot->status.functional ? slot->extension : nullptr;
}

/// The only extension that is asked about such a problem, so that no other is loaded for it.
std::string_view extension_serving(const Backend& device, const Problem& problem) {
  const bool convolves = std::holds_alternative<Convolution>(problem.anchor);
  if (!convolves && !std::holds_alternative<Matmul>(problem.anchor)) return {};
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

ExtensionStatus extension_status(std::string_view name) {
  if (const Loaded* slot = loaded(name)) return slot->status;
  return {.reason = fmt::format("there is no extension named \"{}\"", name),
          .fix = fmt::format("Name one of {}.", fmt::join(extension_names(), ", "))};
}

std::vector<Backend*> extension_devices(std::string_view name) {
  Extension* extension = functional_extension(name);
  return extension != nullptr ? extension->devices() : std::vector<Backend*>{};
}

std::vector<Candidate> extension_candidates(Backend& device, const Problem& problem) {
  Extension* extension = functional_extension(extension_serving(device, problem));
  return extension != nullptr ? extension->candidates(device, problem) : std::vector<Candidate>{};
}

}  // namespace ferry::core
