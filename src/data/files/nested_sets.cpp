#include "data/files/nested_sets.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.hpp"
#include "ferry/error.hpp"

namespace ferry {
namespace {

/// A folder whose pictures all lie in its subfolders.
struct Nest {
  std::string path;
  std::set<std::string> subfolders;
  size_t pictures;
};

/// Looks through lone subfolders, as unpacking an archive makes them: train/train/cats.
/// It has no subfolders if the class has pictures of its own.
Nest nest_in(const ClassFolder& folder) {
  Nest nest = {folder.entry.path, {}, folder.pictures.size()};
  for (std::string path = nest.path;; path += "/" + *nest.subfolders.begin()) {
    std::set<std::string> names;
    for (const std::string& picture : folder.pictures) {
      const size_t start = path.size() + 1, end = picture.find('/', start);
      if (end == std::string::npos) return nest;
      names.insert(picture.substr(start, end - start));
    }
    nest.path = path;
    nest.subfolders = std::move(names);
    if (nest.subfolders.size() > 1) return nest;
  }
}

FileError two_sets(const Nest& one, const Nest& other, const std::string& name) {
  const bool is_larger = one.pictures >= other.pictures;
  return FileError(fmt::format(
      "{0} and {1} both have a subfolder {2}, so they look like two sets and not two classes. Use "
      "{0} --test {1}. If they are classes, put pictures directly in them.",
      (is_larger ? one : other).path, (is_larger ? other : one).path, name));
}

}  // namespace

void refuse_nested_sets(const std::string& folder, const std::vector<ClassFolder>& classes) {
  std::set<std::string> class_names;
  for (const ClassFolder& each : classes) class_names.insert(each.entry.name);
  std::vector<Nest> nests;
  std::map<std::string, size_t> first_with;
  for (const ClassFolder& each : classes) {
    const Nest& nest = nests.emplace_back(nest_in(each));
    for (const std::string& name : nest.subfolders) {
      if (name != each.entry.name && class_names.contains(name)) {
        throw FileError(fmt::format(
            "{0} has a subfolder {1}, as {2} has, so it looks like a set and not a class. Move it "
            "out of {2}, and name it with --test. If it is a class, put pictures directly in it.",
            each.entry.path, name, folder));
      }
      const auto [first, is_new] = first_with.try_emplace(name, nests.size() - 1);
      const Nest& other = nests[first->second];
      // Each class may keep its pictures in one subfolder, such as images/.
      if (is_new || std::max(nest.subfolders.size(), other.subfolders.size()) == 1) continue;
      throw two_sets(other, nest, name);
    }
  }
}

}  // namespace ferry
