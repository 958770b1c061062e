#pragma once

#include <filesystem>
#include <string>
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

}  // namespace ferry::core
