#include "data/files/idx_folder.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <optional>

#include "data/files/folders.hpp"
#include "ferry/error.hpp"

namespace ferry {
namespace {

/// Paths by their normal names.
using Files = std::map<std::string, std::string>;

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
  for (const Entry& entry : list_folder(folder)) {
    if (entry.is_folder) continue;
    // Of a file and its gzipped twin, this keeps the one that is quicker to read.
    std::string& kept = files[normal_name(entry.name)];
    if (kept.empty() || (kept.ends_with(".gz") && !entry.name.ends_with(".gz"))) kept = entry.path;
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

std::optional<Split> first_present(const Files& files, const std::vector<Split>& splits) {
  const auto found = std::ranges::find_if(splits, [&](Split split) {
    return !matches(files, split, "images").empty() || !matches(files, split, "labels").empty();
  });
  return found == splits.end() ? std::nullopt : std::optional(*found);
}

}  // namespace

IdxPaths find_idx_files(const std::string& folder, const std::vector<Split>& splits) {
  const Files files = list_files(folder);
  const Split split = first_present(files, splits).value_or(splits[0]);
  return {only_match(folder, files, split, "images"), only_match(folder, files, split, "labels")};
}

bool has_idx_files(const std::string& folder, const std::vector<Split>& splits) {
  return first_present(list_files(folder), splits).has_value();
}

}  // namespace ferry
