#include "plugins/discovery.hpp"

#include <algorithm>
#include <set>

#include "base/lists.hpp"
#include "platform/environment.hpp"
#include "platform/process/processes.hpp"
#include "platform/shared_library.hpp"

namespace ferry::core {
namespace {

namespace fs = std::filesystem;
using Folders = std::vector<fs::path>;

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
  const fs::path program = program_as_started();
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
  // Where JetPack's releases keep a Jetson's driver.
  extend(folders, Folders{"/usr/lib/aarch64-linux-gnu/nvidia", "/usr/lib/aarch64-linux-gnu/tegra"});
  return folders;
}

}  // namespace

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
