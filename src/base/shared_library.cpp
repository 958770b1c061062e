#include "base/shared_library.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include <climits>

#include "ferry/error.hpp"

namespace ferry::core {
namespace {

/// The loader fixes a library's origin when it maps it, so this outlasts a change of working
/// folder.
std::filesystem::path path_of(void* handle) {
  link_map* map = nullptr;
  char origin[PATH_MAX] = {};
  dlinfo(handle, RTLD_DI_LINKMAP, &map);
  dlinfo(handle, RTLD_DI_ORIGIN, origin);
  return (origin / std::filesystem::path(map->l_name).filename()).lexically_normal();
}

}  // namespace

SharedLibrary::SharedLibrary(const std::string& file)
    : handle_(dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) throw DeviceError(dlerror());
  path_ = path_of(handle_);
}

void* SharedLibrary::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) throw DeviceError(fmt::format("{} lacks the symbol {}", path_, name));
  return address;
}

std::vector<std::string> mapped_libraries() {
  std::vector<std::string> paths;
  const auto add = [](dl_phdr_info* library, size_t, void* list) {
    // The program itself and the kernel's vDSO have no path.
    const std::string path = library->dlpi_name;
    if (path.find('/') != path.npos) static_cast<std::vector<std::string>*>(list)->push_back(path);
    return 0;
  };
  dl_iterate_phdr(add, &paths);
  return paths;
}

const std::filesystem::path& module_folder() {
  static const auto& folder = *[] {
    static const char here = 0;
    Dl_info library;
    dladdr(&here, &library);
    void* handle = dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    return new std::filesystem::path(path_of(handle).parent_path() / "ferry");
  }();
  return folder;
}

}  // namespace ferry::core
