#include "data/idx_folder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <map>
#include <vector>

#include "ferry/error.hpp"

namespace ferry {
namespace {

namespace fs = std::filesystem;

/// Paths by their normal names.
using Files = std::map<std::string, fs::path>;

/// The same for every usual spelling: "Train-Images.idx3-ubyte.gz" gives "-train-images".
std::string normal_name(const std::string& filename) {
  std::string name = "-";
  for (const unsigned char c : filename) {
    name += c == '.' || c == '_' ? '-' : static_cast<char>(std::tolower(c));
  }
  if (name.ends_with("-gz")) name.resize(name.size() - 3);
  if (name.ends_with("-ubyte")) name.resize(name.size() - 6);
  return name.substr(0, name.rfind("-idx"));
}

Split split_of(const std::string& name) {
  const auto has = [&](const char* word) { return name.find(word) != std::string::npos; };
  if (has("-t10k-") || has("-test-")) return Split::test;
  return has("-train-") ? Split::train : Split::unnamed;
}

Files list_files(const std::string& folder) {
  Files files;
  try {
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      const std::string filename = entry.path().filename();
      std::error_code broken_link;
      if (filename.starts_with('.') || entry.is_directory(broken_link)) continue;
      // Of a file and its gzipped twin, this keeps the one that is quicker to read.
      fs::path& kept = files[normal_name(filename)];
      const auto rank = [](const fs::path& path) {
        return std::pair(path.extension() == ".gz", path);
      };
      if (kept.empty() || rank(entry.path()) < rank(kept)) kept = entry.path();
    }
  } catch (const fs::filesystem_error& error) {
    throw FileError(fmt::format("Cannot read {} as a folder of IDX files: {}.", folder,
                                error.code().message()));
  }
  return files;
}

/// `role` is "images" or "labels".
std::vector<std::string> matches(const Files& files, Split split, const std::string& role) {
  std::vector<std::string> paths;
  for (const auto& [name, path] : files) {
    if (name.ends_with("-" + role) && split_of(name) == split) paths.push_back(path);
  }
  return paths;
}

std::string only_match(const std::string& folder, const Files& files, Split split,
                       const std::string& role) {
  const std::vector<std::string> paths = matches(files, split, role);
  if (paths.size() > 1) {
    throw FileError(fmt::format("{} holds the {} of more than one dataset: {}. Give each a folder.",
                                folder, role, fmt::join(paths, ", ")));
  }
  if (paths.empty()) {
    constexpr const char* prefixes[] = {"train-", "t10k-", ""};
    throw FileError(fmt::format("{} has no {}{}: expected a file {}{}-idx{}-ubyte, gzipped or not.",
                                folder, split == Split::test ? "test " : "", role,
                                prefixes[static_cast<int>(split)], role, role == "images" ? 3 : 1));
  }
  return paths[0];
}

}  // namespace

IdxPaths find_idx_files(const std::string& folder, std::initializer_list<Split> splits) {
  const Files files = list_files(folder);
  const auto* found = std::find_if(splits.begin(), splits.end(), [&](Split split) {
    return !matches(files, split, "images").empty() || !matches(files, split, "labels").empty();
  });
  const Split split = found != splits.end() ? *found : *splits.begin();
  return {only_match(folder, files, split, "images"), only_match(folder, files, split, "labels")};
}

}  // namespace ferry
