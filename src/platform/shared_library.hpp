#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ferry::core {

/// A library opened at run time. Its symbols stay local to it, and it is never closed.
class SharedLibrary {
 public:
  /// Opens a path, or a soname on the loader's path. Throws DeviceError with the loader's message.
  explicit SharedLibrary(const std::string& file);

  /// Absolute, with any symbolic link left as it is.
  const std::string& path() const { return path_; }

  /// Looks in the library and in those that it depends on. Throws DeviceError if there is none.
  template <class T>
  T* symbol(const char* name) const {
    return reinterpret_cast<T*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  void* handle_;
  std::string path_;
};

/// The paths of the libraries that this process has loaded.
std::vector<std::string> mapped_libraries();

/// lib/ferry, the folder of the library that holds this code.
const std::filesystem::path& module_folder();

/// The library that holds the address, by the path that the loader was given or found.
std::optional<std::string> library_holding(const void* address);
/// The mangled name of the exported symbol that starts exactly there.
std::optional<std::string> symbol_at(const void* address);

/// Where ldconfig lists the libraries that it found.
constexpr const char* loader_cache_file = "/etc/ld.so.cache";

/// The folders in which ldconfig found a 64-bit library whose name starts so, in the loader's
/// order.
std::vector<std::filesystem::path> registered_folders(std::string_view name);

}  // namespace ferry::core
