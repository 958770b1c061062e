#include "data/files/sources.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/printable.hpp"
#include "data/files/array_names.hpp"
#include "data/files/folders.hpp"
#include "data/files/nested_sets.hpp"
#include "io/arrays/idx.hpp"
#include "io/arrays/npy.hpp"
#include "io/gzip.hpp"
#include "io/images/picture.hpp"
#include "io/text.hpp"
#include "platform/environment.hpp"
#include "platform/files.hpp"

namespace ferry {
namespace {

/// A larger array stays in its file. A smaller one is read, so that the file may change.
constexpr int64_t largest_read = 64 << 20;

enum class FileKind { npy, npz, idx, picture, csv };

/// By the contents. What they do not tell is left to the reader that the name suggests, which will
/// say what is wrong.
FileKind kind_of(const std::string& path, std::string_view file) {
  using namespace std::string_view_literals;
  const std::string extension = Entry{.name = path}.extension();
  if (extension == ".xlsx" || extension == ".xls" || extension == ".ods") {
    throw FileError(path + " is a spreadsheet. Save it as CSV UTF-8.");
  }
  if (file.starts_with(npy_mark)) return FileKind::npy;
  if (file.starts_with("PK\3\4") || file.starts_with("PK\5\6")) return FileKind::npz;
  if (is_picture(file)) return FileKind::picture;
  const bool is_gzipped = file.starts_with(gzip_mark);
  if (is_gzipped ? FileContents(path).take(2) == "\0\0"sv : file.starts_with("\0\0"sv))
    return FileKind::idx;
  if (extension == ".npy") return FileKind::npy;
  if (extension == ".npz") return FileKind::npz;
  return has_picture_extension(path) ? FileKind::picture : FileKind::csv;
}

StoredArray open_array(const std::string& path) {
  const Bytes file = map_file(path);
  if (kind_of(path, file.view) == FileKind::idx) return StoredArray::of(path, read_idx(path));
  const StoredArray array = parse_npy(path, file);
  return file.size() > largest_read ? array : in_memory(array);
}

/// Named arrays: the members of an npz file, or the npy files in a folder.
struct Shelf {
  std::string source;
  std::vector<std::string> names = {};
  std::function<StoredArray(size_t)> open = {};

  std::string listing() const {
    constexpr size_t most_listed = 20;
    std::string text = names.empty() ? "no arrays" : "";
    for (size_t i = 0; i < std::min(names.size(), most_listed); ++i) {
      text += (i == 0 ? "" : ", ") + excerpt(names[i]);
    }
    return text;
  }
};

Shelf npz_shelf(const std::string& path, const Bytes& file) {
  const std::vector<ZipMember> members = npz_members(path, file);
  if (members.empty()) throw FileError(path + " is a ZIP file without arrays. Unpack it first.");
  Shelf shelf = {path};
  for (const ZipMember& member : members) shelf.names.push_back(member.name);
  shelf.open = [path, members](size_t i) {
    ZipMember member = members[i];
    member.source = fmt::format("{}:{}", path, member.name);
    const bool stays = !member.is_deflated && member.size > largest_read;
    return stays ? parse_npy(member.source, in_place(member)) : unpack_npy(member);
  };
  return shelf;
}

Shelf folder_shelf(const std::string& folder, const std::vector<Entry>& entries) {
  Shelf shelf = {folder};
  std::vector<std::string> paths;
  for (const Entry& entry : entries) {
    if (entry.is_folder || entry.extension() != ".npy") continue;
    shelf.names.push_back(entry.stem());
    paths.push_back(entry.path);
  }
  shelf.open = [paths](size_t i) { return open_array(paths[i]); };
  return shelf;
}

Part array_part(const StoredArray& x, const StoredArray& y, std::optional<TaskKind> task) {
  Part part = {x.source, array_inputs(x), array_labels(y, task)};
  if (x.shape[0] == part.labels.count()) return part;
  throw FileError(fmt::format("{} holds {} {}, but {} holds {} labels.", x.source, x.shape[0],
                              x.shape.rank() > 2 ? "images" : "samples", y.source,
                              part.labels.count()));
}

bool wants(const PartRequest& request, Split split) {
  return std::ranges::find(request.splits, split) != request.splits.end();
}

std::optional<Part> shelf_part(const Shelf& shelf, const PartRequest& request) {
  const std::optional<size_t> x = find_inputs(shelf.names, request.splits);
  if (!x && !wants(request, Split::unnamed)) return std::nullopt;
  const std::optional<size_t> y = x ? find_labels(shelf.names, shelf.names[*x]) : std::nullopt;
  if (!y) {
    throw FileError(fmt::format(
        "{}: expected the arrays x and y, or x_train, y_train, x_test and y_test; found {}.",
        shelf.source, shelf.listing()));
  }
  return array_part(shelf.open(*x), shelf.open(*y), request.task);
}

Part lone_array_part(const std::string& path, const PartRequest& request) {
  const StoredArray x = open_array(path);
  if (!request.label_file.empty())
    return array_part(x, open_array(request.label_file), request.task);
  const Shelf beside = folder_shelf(folder_of(path), list_folder(folder_of(path)));
  if (const auto y = find_labels(beside.names, Entry{.name = path}.stem())) {
    return array_part(x, beside.open(*y), request.task);
  }
  throw FileError(fmt::format(
      "{} has no labels. Name the training set's file of labels with --label, or call the files "
      "x.npy and y.npy, or x_test.npy and y_test.npy.",
      path));
}

Part table_part(const std::string& path, const PartRequest& request) {
  Table table = read_table(path, request.table);
  Part part = {path,
               nullptr,
               table_labels(table, request.task, request.classes),
               table.names(),
               table.unasked,
               table.decimal,
               table.has_odd_decimal};
  part.has_faults = !table.faults.empty();
  part.inputs = table_inputs(std::move(table));
  return part;
}

/// A folder's name as text, even if its bytes are not UTF-8.
std::string class_name(const std::string& name) {
  std::string text;
  if (to_utf8(name, "UTF-8", text)) return text;
  text.clear();
  for (const uint8_t byte : name)
    text += byte < 0x80 ? std::string(1, byte) : fmt::format("%{:02X}", byte);
  return text;
}

Part picture_part(const std::string& folder, const std::vector<Entry>& entries) {
  PictureSearch search;
  Labels labels = {folder};
  std::vector<std::string> unused;
  std::vector<std::pair<Entry, int64_t>> counts;
  for (const Entry& entry : entries) {
    const int64_t found = entry.is_folder ? search.add_folder(entry.path) : 0;
    labels.names.insert(labels.names.end(), found, class_name(entry.name));
    if (found > 0) counts.emplace_back(entry, found);
    if (found == 0 && (entry.is_folder || has_picture_extension(entry.name)))
      unused.push_back(entry.path);
  }
  if (labels.names.empty()) {
    throw FileError(fmt::format(
        "{} holds no data: expected a subfolder of pictures for each class, train/ and test/, "
        "x.npy and y.npy, or IDX files such as train-images-idx3-ubyte.",
        folder));
  }
  if (!unused.empty()) {
    core::warn_once(
        fmt::format("passing over folders without pictures, and pictures without a class: {}{}.",
                    core::printable(unused[0]),
                    unused.size() > 1 ? fmt::format(" and {} more", unused.size() - 1) : ""));
  }
  std::vector<std::string> pictures = search.finish();
  std::vector<ClassFolder> classes;
  std::span<const std::string> rest = pictures;
  for (const auto& [entry, count] : counts) {
    classes.push_back({entry, rest.first(count)});
    rest = rest.subspan(count);
  }
  refuse_nested_sets(folder, classes);
  return {folder, picture_inputs(std::move(pictures)), std::move(labels)};
}

/// train.csv for train.csv.gz.
Entry unpacked(const Entry& entry) {
  if (entry.is_folder || entry.extension() != ".gz") return entry;
  return {entry.stem(), entry.path, false};
}

/// The subfolder or file that is named after the split, as val/ and train.csv are. A folder of
/// pictures without classes, as a competition's test set is, does not count.
const Entry* entry_for(const std::vector<Entry>& entries, Split split) {
  const auto is_labelled = [](const Entry& entry) {
    const std::string extension = unpacked(entry).extension();
    if (!entry.is_folder) return extension == ".csv" || extension == ".tsv" || extension == ".npz";
    const std::vector<Entry> inside = list_folder(entry.path);
    return std::ranges::any_of(inside, &Entry::is_folder) ||
           std::ranges::none_of(inside, has_picture_extension, &Entry::name);
  };
  const Entry* best = nullptr;
  std::pair<bool, int> best_rank;
  for (const Entry& entry : entries) {
    const std::optional<SplitWord> word = split_word(unpacked(entry).stem());
    if (!word || word->split != split || !is_labelled(entry)) continue;
    const std::pair rank(!entry.is_folder, word->rank);
    if (best != nullptr && best_rank <= rank) continue;
    best = &entry;
    best_rank = rank;
  }
  return best;
}

std::optional<Part> folder_part(const std::string& folder, const PartRequest& request) {
  if (has_idx_files(folder, {Split::train, Split::test, Split::unnamed})) {
    if (!wants(request, Split::unnamed) && !has_idx_files(folder, request.splits))
      return std::nullopt;
    return open_idx_part(find_idx_files(folder, request.splits), request.task);
  }
  const std::vector<Entry> entries = list_folder(folder);
  const Shelf shelf = folder_shelf(folder, entries);
  if (find_inputs(shelf.names, {Split::train, Split::test, Split::unnamed})) {
    return shelf_part(shelf, request);
  }
  if (entry_for(entries, Split::train) == nullptr) {
    if (!wants(request, Split::unnamed)) return std::nullopt;
    return picture_part(folder, entries);
  }
  for (const Split split : request.splits) {
    const Entry* entry = entry_for(entries, split);
    if (entry == nullptr) continue;
    PartRequest inner = request;
    inner.splits = {split, Split::unnamed};
    return open_part(entry->path, inner);
  }
  return std::nullopt;
}

}  // namespace

Part open_idx_part(const IdxPaths& paths, std::optional<TaskKind> task) {
  const StoredArray y = StoredArray::of(paths.labels, read_idx(paths.labels));
  const StoredArray x = StoredArray::of(paths.images, read_idx(paths.images));
  if (x.shape.rank() != 3 && x.shape.rank() != 4) {
    throw FileError(fmt::format(
        "{} does not hold images: expected [n, height, width] or [n, channels, height, width], "
        "found {}.",
        x.source, x.shape));
  }
  return array_part(x, y, task);
}

std::optional<Part> open_part(const std::string& path, const PartRequest& request) {
  if (core::is_folder(path)) return folder_part(path, request);
  const Bytes file = map_file(path);
  const FileKind kind = kind_of(path, file.view);
  if (kind == FileKind::npz) return shelf_part(npz_shelf(path, file), request);
  if (!wants(request, Split::unnamed)) return std::nullopt;
  if (kind == FileKind::picture) {
    throw FileError(path + " is one picture. Name a folder with a subfolder for each class.");
  }
  return kind == FileKind::csv ? table_part(path, request) : lone_array_part(path, request);
}

bool is_picture_file(const std::string& path) {
  return !core::is_folder(path) && kind_of(path, map_file(path).view) == FileKind::picture;
}

std::unique_ptr<Inputs> open_unlabelled(const std::string& path, const TableRequest& request) {
  if (core::is_folder(path)) {
    PictureSearch search;
    if (search.add_folder(path) == 0) throw FileError(path + " holds no pictures.");
    return picture_inputs(search.finish());
  }
  const Bytes file = map_file(path);
  switch (kind_of(path, file.view)) {
    case FileKind::picture: return picture_inputs({path});
    case FileKind::csv: return table_inputs(read_table(path, request));
    case FileKind::npy:
    case FileKind::idx: return array_inputs(open_array(path));
    case FileKind::npz: break;
  }
  const Shelf shelf = npz_shelf(path, file);
  const auto x = find_inputs(shelf.names, {Split::unnamed, Split::test, Split::train});
  if (x || shelf.names.size() == 1) return array_inputs(shelf.open(x.value_or(0)));
  throw FileError(fmt::format("{}: expected an array x or x_test, or only one; found {}.", path,
                              shelf.listing()));
}

}  // namespace ferry
