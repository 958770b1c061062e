#include "drivers.hpp"

#include <fmt/ranges.h>

#include <fstream>
#include <optional>
#include <set>

#include "base/json.hpp"
#include "base/lists.hpp"
#include "ferry/error.hpp"
#include "platform/environment.hpp"
#include "platform/files.hpp"

namespace ferry::core::vulkan {
namespace {

namespace fs = std::filesystem;

/// The second is the older name.
constexpr const char* replacing_variables[] = {"VK_DRIVER_FILES", "VK_ICD_FILENAMES"};

/// Manifests, or folders of them.
std::vector<std::string> places_to_search() {
  for (const char* variable : replacing_variables) {
    if (!environment(variable).empty()) return environment_paths(variable);
  }
  std::vector<std::string> roots;
  const auto add = [&](const char* variable, const std::vector<std::string>& otherwise) {
    extend(roots, environment(variable).empty() ? otherwise : environment_paths(variable));
  };
  add("XDG_CONFIG_HOME", {environment("HOME") + "/.config"});
  add("XDG_CONFIG_DIRS", {"/etc/xdg"});
  roots.emplace_back("/etc");
  add("XDG_DATA_HOME", {environment("HOME") + "/.local/share"});
  add("XDG_DATA_DIRS", {"/usr/local/share", "/usr/share"});
  std::vector<std::string> places = environment_paths("VK_ADD_DRIVER_FILES");
  for (const std::string& root : roots) places.push_back(root + "/vulkan/icd.d");
  return places;
}

/// Has a value for as long as it lives.
class TemporaryVariable {
 public:
  TemporaryVariable(const char* name, const std::string& value)
      : name_(name), before_(environment(name)) {
    set_environment(name, value.c_str());
  }
  TemporaryVariable(const TemporaryVariable&) = delete;
  TemporaryVariable& operator=(const TemporaryVariable&) = delete;
  ~TemporaryVariable() { set_environment(name_, before_.empty() ? nullptr : before_.c_str()); }

 private:
  const char* name_;
  std::string before_;
};

}  // namespace

std::vector<std::string> installed_drivers() {
  std::vector<std::string> manifests;
  std::set<fs::path> seen;
  for (const std::string& place : places_to_search()) {
    std::vector<fs::path> files = entries_of(place);
    files.emplace_back(place);
    for (const fs::path& file : files) {
      std::error_code unresolved;
      const fs::path real = fs::weakly_canonical(file, unresolved);
      if (file.extension() == ".json" && seen.insert(unresolved ? file : real).second)
        manifests.push_back(file);
    }
  }
  return manifests;
}

void load_driver(const std::string& manifest) {
  std::ifstream file(manifest);
  if (!file) throw DeviceError("the manifest cannot be read");
  const Json contents = Json::parse(file, nullptr, false);
  const Json::json_pointer key("/ICD/library_path");
  if (!contents.contains(key) || !contents[key].is_string())
    throw DeviceError("the manifest is not JSON with an ICD and its library_path");
  // A bare name is for the dynamic linker to find, and a relative path starts at the manifest.
  const fs::path library = contents[key].get<std::string>();
  const SharedLibrary driver(library.has_parent_path() ? fs::path(manifest).parent_path() / library
                                                       : library);
}

const Api& start_instance(const std::string& loader, const std::vector<std::string>& only) {
  std::optional<TemporaryVariable> restrictions[std::size(replacing_variables)];
  for (size_t i = 0; i < std::size(restrictions) && !only.empty(); ++i)
    restrictions[i].emplace(replacing_variables[i], fmt::format("{}", fmt::join(only, ":")));

  Source source{SharedLibrary(loader).symbol<std::remove_pointer_t<PFN_vkGetInstanceProcAddr>>(
      "vkGetInstanceProcAddr")};
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "ferry",
                                      .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                  .pApplicationInfo = &application};
  const FERRY_VULKAN(CreateInstance);
  CreateInstance(&info, nullptr, &source.instance);
  return *new Api{source};
}

}  // namespace ferry::core::vulkan
