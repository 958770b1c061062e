// An npy file is a mark, a version, the length of a header, the header, and the elements. The
// header is a Python dictionary: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
// An npz file is a zip archive of npy files.

#include "io/arrays/npy.hpp"

#include <algorithm>
#include <charconv>
#include <optional>
#include <set>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "ferry/numpy.hpp"
#include "io/wrong_format.hpp"

namespace ferry {
namespace {

constexpr int64_t longest_header = UINT16_MAX;
constexpr int64_t version_end = npy_mark.size() + 2;
constexpr std::string_view npy_ending = ".npy";

class HeaderParser {
 public:
  HeaderParser(const std::string& source, std::string_view text) : source_(source), rest_(text) {}

  /// All but the bytes.
  StoredArray parse() {
    std::optional<ElementType> type;
    std::optional<bool> is_column_major;
    std::optional<Shape> shape;
    expect("{");
    while (!take("}")) {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        type = element_type();
      } else if (key == "fortran_order") {
        is_column_major = truth();
      } else if (key == "shape") {
        shape = sizes();
      } else {
        throw FileError(fmt::format("{} is corrupt: its header has the unknown key {}.", source_,
                                    excerpt(key)));
      }
      if (!take(",") && !rest_.starts_with('}')) throw unexpected("a comma");
    }
    if (!type || !is_column_major || !shape) {
      throw FileError(source_ + " is corrupt: its header lacks descr, fortran_order or shape.");
    }
    return {source_, *type, *shape, *is_column_major};
  }

 private:
  FileError unexpected(std::string_view wanted) const {
    return FileError(fmt::format("{} is corrupt: expected {} in its header, found {}.", source_,
                                 wanted, excerpt(rest_)));
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool take(std::string_view word) {
    skip_spaces();
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  void expect(std::string_view word) {
    if (!take(word)) throw unexpected(word);
  }

  std::string_view string() {
    const char quote = take("'") ? '\'' : take("\"") ? '"' : '\0';
    const size_t end = rest_.find(quote);
    if (quote == '\0' || end == std::string_view::npos) throw unexpected("a string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool truth() {
    if (take("True")) return true;
    if (take("False")) return false;
    throw unexpected("True or False");
  }

  Shape sizes() {
    Shape shape;
    expect("(");
    while (!take(")")) {
      int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error != std::errc() || size < 0) throw unexpected("a size");
      rest_.remove_prefix(end - rest_.data());
      shape.push_back(size);
      take("L");  // Python 2 wrote its long integers so.
      if (!take(",") && !rest_.starts_with(')')) throw unexpected("a comma");
    }
    return shape;
  }

  ElementType element_type() {
    if (take("[")) {
      throw FileError(source_ + " holds records. Save each field as an array of numbers.");
    }
    const std::string_view name = string();
    const std::string_view code =
        name.substr(std::min(name.find_first_not_of("<>|="), name.size()));
    if (code.starts_with('O')) {
      throw FileError(source_ +
                      " holds pickled Python objects. Save numbers of one shape, or text as str.");
    }
    ElementType type = {.kind = code.empty() ? '\0' : code[0],
                        .is_big_endian = name.starts_with('>')};
    const char* last = code.data() + code.size();
    int32_t count = 0;
    if (!code.empty() && std::from_chars(code.data() + 1, last, count).ptr == last) {
      type.bytes = int64_t{count} * (type.kind == 'U' ? 4 : 1);
    }
    if (type.is_supported()) return type;
    throw FileError(fmt::format("{}: expected real numbers, booleans or text, found the type {}.",
                                source_, excerpt(name)));
  }

  const std::string& source_;
  std::string_view rest_;
};

/// An array without its bytes, and where those lie in its file.
struct Placed {
  StoredArray array;
  int64_t offset, size;

  int64_t end() const { return offset + size; }

  FileError misfit(int64_t file_size) const {
    return FileError(fmt::format("{} is {}: shape {} needs {} bytes after the header, found {}.",
                                 array.source, size > file_size - offset ? "cut short" : "too long",
                                 array.shape, size, file_size - offset));
  }

  /// Calling np.save again on an open file appends an array, and np.load reads the first. Anything
  /// else after the elements suggests that the header is wrong. `start` reaches past a second mark.
  void check_rest(std::string_view start, int64_t file_size) const {
    if (end() < file_size && !start.substr(end()).starts_with(npy_mark)) throw misfit(file_size);
  }
};

/// Parses the header in `start`, and checks that the whole file has room for the elements.
Placed parse_start(const std::string& source, std::string_view start, int64_t file_size) {
  if (start.empty() || !npy_mark.starts_with(start.substr(0, npy_mark.size()))) {
    throw wrong_format(source, "an npy file", start.substr(0, 64));
  }
  const auto require = [&](int64_t bytes) {
    if (bytes <= file_size) return;
    throw FileError(fmt::format("{} is cut short: its header needs {} bytes, found {}.", source,
                                bytes, file_size));
  };
  require(version_end);
  const int version = number_at<uint8_t>(start, npy_mark.size());
  if (version < 1 || version > 3) {
    throw FileError(fmt::format("{}: expected npy version 1, 2 or 3, found {}.", source, version));
  }
  const int64_t header = version_end + (version == 1 ? 2 : 4);
  require(header);
  const int64_t length = version == 1 ? number_at<uint16_t>(start, version_end)
                                      : number_at<uint32_t>(start, version_end);
  if (length > longest_header) {
    throw FileError(fmt::format("{}: expected a header of at most {} bytes, found {}.", source,
                                longest_header, length));
  }
  require(header + length);

  try {
    StoredArray array = HeaderParser(source, start.substr(header, length)).parse();
    int64_t needed = 0;
    if (__builtin_mul_overflow(array.shape.elements(), array.type.bytes, &needed)) {
      throw ShapeError(fmt::format("Shape {} overflows a 64-bit size.", array.shape));
    }
    Placed placed = {std::move(array), header + length, needed};
    if (needed > file_size - placed.offset) throw placed.misfit(file_size);
    return placed;
  } catch (const ShapeError& error) {
    throw FileError(fmt::format("{} has an impossible header. {}", source, error.what()));
  }
}

}  // namespace

StoredArray parse_npy(const std::string& source, const Bytes& file) {
  Placed placed = parse_start(source, file.view, file.size());
  placed.check_rest(file.view, file.size());
  placed.array.bytes = file.part(placed.offset, placed.size);
  return placed.array;
}

StoredArray in_memory(StoredArray array) {
  array.bytes = copy_bytes(array.source, array.bytes.view);
  return array;
}

std::vector<ZipMember> npz_members(const std::string& path, const Bytes& archive) {
  std::vector<ZipMember> arrays;
  std::set<std::string> names;
  for (ZipMember& member : zip_members(path, archive)) {
    if (!member.name.ends_with(npy_ending) || member.name.starts_with("__MACOSX/")) continue;
    member.name.resize(member.name.size() - npy_ending.size());
    if (!names.insert(member.name).second) throw FileError(member.source + " occurs twice.");
    arrays.push_back(std::move(member));
  }
  return arrays;
}

StoredArray unpack_npy(const ZipMember& member) {
  // A header that contradicts the member's size is refused before the rest is unpacked.
  constexpr int64_t longest_start = version_end + 4 + longest_header;
  if (member.size > longest_start) {
    const Placed placed =
        parse_start(member.source, unpack(member, longest_start).view, member.size);
    const int64_t telling = placed.end() + std::ssize(npy_mark);
    if (telling < member.size) placed.check_rest(unpack(member, telling).view, member.size);
  }
  return parse_npy(member.source, unpack(member));
}

std::string npy_header(const StoredArray& array) {
  std::string text =
      fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  array.type.bytes == 1 ? '|' : '<', array.type.kind, array.type.bytes,
                  fmt::join(array.shape, ", "), array.shape.rank() == 1 ? "," : "");
  // Spaces and a line's end bring the elements to a multiple of 64 bytes.
  constexpr int64_t before = version_end + sizeof(uint16_t);
  text.resize(core::round_up(before + std::ssize(text) + 1, 64) - before, ' ');
  text.back() = '\n';
  std::string header = std::string(npy_mark) + '\1' + '\0';
  append_number<uint16_t>(header, text.size());
  return header + text;
}

Tensor read_npy(const std::string& path) {
  return in_memory(parse_npy(path, map_file(path))).tensor();
}

Tensor map_npy(const std::string& path) { return parse_npy(path, map_file(path)).tensor(); }

void write_npy(const std::string& path, const Tensor& array) {
  const StoredArray stored = StoredArray::of(path, array);
  const std::string header = npy_header(stored);
  core::replace_file(path, [&](const core::WriteBytes& write) {
    write(std::as_bytes(std::span(header)));
    write(std::as_bytes(std::span(stored.bytes.view)));
    stored.bytes.check();
  });
}

NpzMembers read_npz(const std::string& path) {
  const std::vector<ZipMember> members = npz_members(path, map_file(path));
  int64_t bytes = 0;
  for (const ZipMember& member : members) bytes += member.size;
  check_memory(path, bytes);
  NpzMembers arrays;
  for (const ZipMember& member : members)
    arrays.emplace_back(member.name, unpack_npy(member).tensor());
  return arrays;
}

void write_npz(const std::string& path, const NpzMembers& arrays, const NpzOptions& options) {
  core::replace_file(path, [&](const core::WriteBytes& write) {
    ZipWriter archive(write);
    std::set<std::string> names;
    for (const auto& [name, array] : arrays) {
      if (!names.insert(name).second) {
        throw Error(fmt::format("Cannot write {}: two arrays are named {}.", path, excerpt(name)));
      }
      const StoredArray stored = StoredArray::of(name, array);
      archive.add(name + std::string(npy_ending), {npy_header(stored), stored.bytes.view},
                  options.compress);
      stored.bytes.check();
    }
    archive.finish();
  });
}

}  // namespace ferry
