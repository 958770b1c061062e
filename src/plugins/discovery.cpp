#include "plugins/discovery.hpp"

#include <sys/auxv.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <set>
#include <sstream>

#include "base/lists.hpp"
#include "platform/environment.hpp"
#include "platform/shared_library.hpp"

namespace ferry::core {
namespace {

namespace fs = std::filesystem;
using Folders = std::vector<fs::path>;

/// The folders in which ldconfig found a 64-bit library whose name starts so, in the loader's
/// order.
Folders registered_folders(std::string_view name) {
  std::ostringstream file;
  file << std::ifstream("/etc/ld.so.cache", std::ios::binary).rdbuf();
  const std::string bytes = file.str();
  // An older table may come first. The offsets of strings count from this one's header.
  const std::string_view cache =
      std::string_view(bytes).substr(std::min(bytes.find("glibc-ld.so.cache1.1"), bytes.size()));
  const auto number_at = [&](size_t offset) {
    uint32_t number = 0;
    if (offset + sizeof number <= cache.size()) std::memcpy(&number, &cache[offset], sizeof number);
    return number;
  };
  const auto text_at = [&](size_t offset) {
    return std::string_view(offset < cache.size() ? &cache[offset] : "");
  };
  constexpr size_t count_at = 20, header_bytes = 48, entry_bytes = 24;
  constexpr uint32_t is_64_bit = 0xff00;
  const size_t end = std::min(header_bytes + number_at(count_at) * entry_bytes, cache.size());
  Folders folders;
  for (size_t entry = header_bytes; entry < end; entry += entry_bytes) {
    if ((number_at(entry) & is_64_bit) != 0 && text_at(number_at(entry + 4)).starts_with(name)) {
      folders.push_back(fs::path(text_at(number_at(entry + 8))).parent_path());
    }
  }
  return folders;
}

Folders wheels_in(const fs::path& packages) {
  Folders folders = entries_of(packages / "nvidia");
  for (fs::path& folder : folders) folder /= "lib";
  return folders;
}

Folders wheels_under(const fs::path& prefix) {
  Folders folders;
  if (!prefix.is_absolute()) return folders;
  for (const fs::path& python : entries_of(prefix / "lib", "python3")) {
    extend(folders, wheels_in(python / "site-packages"));
    extend(folders, wheels_in(python / "dist-packages"));
  }
  return folders;
}

/// A Python that hosts ferry may yet import PyTorch, which needs its own wheels' libraries to be
/// the first of their names in the process.
Folders wheels_of_host_python() {
  const fs::path program = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  if (!program.filename().string().starts_with("python")) return {};
  std::error_code ignored;
  return wheels_under(fs::absolute(program, ignored).parent_path().parent_path());
}

Folders usual_folders(std::string_view name) {
  Folders folders = wheels_of_host_python();
  extend(folders, environment_paths("LD_LIBRARY_PATH"));
  extend(folders, registered_folders(name));
  extend(folders, Folders{"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64"});

  Folders toolkits = {environment("CUDA_HOME"), environment("CUDA_PATH")};
  extend(toolkits, entries_of("/usr/local", "cuda"));
  extend(toolkits, Folders{"/opt/cuda", environment("CONDA_PREFIX")});
  for (const fs::path& toolkit : toolkits) {
    if (!toolkit.empty()) extend(folders, Folders{toolkit / "lib64", toolkit / "lib"});
  }

  for (const std::string& packages : environment_paths("PYTHONPATH")) {
    if (packages.starts_with('/')) extend(folders, wheels_in(packages));
  }
  Folders pythons = {environment("VIRTUAL_ENV"), environment("CONDA_PREFIX"),
                     environment("HOME") + "/.local"};
  for (const std::string& programs : environment_paths("PATH")) {
    pythons.push_back(fs::path(programs).parent_path());
  }
  for (const fs::path& prefix : pythons) extend(folders, wheels_under(prefix));

  extend(folders, Folders{"/usr/local/nvidia/lib64", "/usr/lib64-nvidia", "/usr/lib/wsl/lib",
                          "/run/opengl-driver/lib"});
  return folders;
}

}  // namespace

std::vector<fs::path> entries_of(const fs::path& folder, std::string_view prefix) {
  std::vector<fs::path> entries;
  std::error_code unreadable;
  for (fs::directory_iterator at(folder, unreadable), end; at != end; at.increment(unreadable)) {
    if (at->path().filename().native().starts_with(prefix)) entries.push_back(at->path());
  }
  std::sort(entries.begin(), entries.end());
  return entries;
}

std::vector<std::string> libraries_in(const fs::path& folder, std::string_view name) {
  std::vector<std::string> files;
  std::error_code ignored;
  const auto add = [&](const std::string& file_name) {
    const fs::path file = folder / file_name;
    // A dangling link counts: it is a broken install to report.
    if (fs::exists(fs::symlink_status(file, ignored))) files.push_back(fs::absolute(file, ignored));
  };
  if (!name.ends_with('.')) {
    add(std::string(name));
  } else if (fs::is_directory(folder, ignored)) {
    // Asking by name is quicker than listing a folder as large as the system's.
    constexpr int highest_major = 20;
    for (int major = highest_major; major > 0; --major)
      add(std::string(name) + std::to_string(major));
  }
  return files;
}

std::vector<std::string> find_libraries(std::string_view name) {
  Folders folders;
  for (const std::string& file : mapped_libraries_named(name)) {
    folders.push_back(fs::path(file).parent_path());
  }
  const std::vector<std::string> only = environment_paths("FERRY_LIBRARY_PATH");
  extend(folders, only);
  if (only.empty()) extend(folders, usual_folders(name));

  std::vector<std::string> files;
  std::set<fs::path> seen;
  for (const fs::path& folder : folders) {
    for (const std::string& file : libraries_in(folder, name)) {
      std::error_code unresolved;
      const fs::path real = fs::weakly_canonical(file, unresolved);
      if (seen.insert(unresolved ? fs::path(file) : real).second) files.push_back(file);
    }
  }
  return files;
}

std::vector<std::string> mapped_libraries_named(std::string_view prefix) {
  std::vector<std::string> files = mapped_libraries();
  std::erase_if(files, [&](const std::string& file) {
    return !fs::path(file).filename().native().starts_with(prefix);
  });
  return files;
}

}  // namespace ferry::core
