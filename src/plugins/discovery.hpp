#pragma once

// Finds vendors' libraries by looking at names alone: nothing is loaded.

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "platform/files.hpp"

namespace ferry::core {

/// The files in a folder that are called `name`, or, if that ends in a dot, `name` and a major
/// version. The highest version comes first.
std::vector<std::string> libraries_in(const std::filesystem::path& folder, std::string_view name);

/// Every copy of a library, named as for `libraries_in`, the most fitting first and each once.
/// Copies that the process has loaded lead. The rest are on the loader's path, or in a CUDA
/// toolkit, conda, pip's wheels, a container's mounts or WSL; or in FERRY_LIBRARY_PATH alone.
std::vector<std::string> find_libraries(std::string_view name);

/// The loaded libraries whose file names start with `prefix`.
std::vector<std::string> mapped_libraries_named(std::string_view prefix);

}  // namespace ferry::core
