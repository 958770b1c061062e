// A safetensors file is a 64-bit length, a JSON header of that length, and the tensors' row-major
// elements, without gaps. All numbers are little-endian.

#include "io/weights/safetensors.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "base/arithmetic.hpp"
#include "base/dtypes.hpp"
#include "base/faults.hpp"
#include "base/format.hpp"
#include "io/borrowing.hpp"
#include "io/companion_file.hpp"
#include "io/weights/shard_index.hpp"
#include "io/wrong_format.hpp"
#include "platform/files.hpp"
#include "platform/mapping.hpp"
#include "tensor/host.hpp"

namespace ferry {
namespace {

static_assert(std::endian::native == std::endian::little);

using Json = nlohmann::json;

constexpr int64_t length_bytes = sizeof(uint64_t);
/// The format's own limit.
constexpr uint64_t longest_header = 100'000'000;
constexpr const char* metadata_key = "__metadata__";

struct Entry {
  std::string name;
  DType dtype;
  Shape shape;
  int64_t begin, end;  ///< In the bytes after the header.
};

struct Header {
  std::vector<Entry> entries;  ///< In the order of their data.
  Metadata metadata;
  int64_t data_offset = 0;
};

std::string read_header_text(const core::InputFile& file) {
  const std::string start = file.start(64);
  uint64_t length = 0;
  std::memcpy(&length, start.data(), std::min(start.size(), sizeof length));
  if (start.empty() || length > longest_header) {
    throw wrong_format(file.path(), "a safetensors file", start);
  }
  if (length_bytes + length > file.size()) {
    throw FileError(fmt::format("{} is cut short: its header needs {} bytes, found {}.",
                                file.path(), length_bytes + length, file.size()));
  }
  std::string header(length, '\0');
  file.read(length_bytes, std::as_writable_bytes(std::span(header)));
  return header;
}

std::vector<int64_t> parse_sizes(const Json& fields, const char* key) {
  const auto is_size = [](const Json& n) {
    return n.is_number_unsigned() && n.get<int64_t>() >= 0;
  };
  const auto list = fields.find(key);
  if (list == fields.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    throw Error(fmt::format("\"{}\" is not a list of sizes.", key));
  }
  return {list->begin(), list->end()};
}

DType parse_dtype(const Json& fields) {
  const auto field = fields.find("dtype");
  if (field == fields.end() || !field->is_string()) throw Error("it has no dtype.");
  const auto name = field->get<std::string>();
  std::vector<std::string_view> known;
  for (const core::DTypeRow& row : core::dtype_rows) {
    if (row.safetensors == name) return row.dtype;
    if (row.safetensors) known.push_back(*row.safetensors);
  }
  throw Error(fmt::format("expected one of {}, found {}.", fmt::join(known, ", "), name));
}

Entry parse_entry(const std::string& name, const Json& fields) {
  const DType dtype = parse_dtype(fields);
  const Shape shape = parse_sizes(fields, "shape");
  const std::vector<int64_t> offsets = parse_sizes(fields, "data_offsets");
  if (offsets.size() != 2) throw Error("\"data_offsets\" is not a begin and an end.");
  const int64_t needed = shape.elements() * size_of(dtype);
  if (offsets[1] - offsets[0] != needed) {
    throw Error(fmt::format("{} {} needs {} bytes, but its offsets give {}.", dtype, shape, needed,
                            offsets[1] - offsets[0]));
  }
  return {name, dtype, shape, offsets[0], offsets[1]};
}

Metadata parse_metadata(const std::string& path, const Json& fields) {
  if (fields.is_null()) return {};
  const auto is_text = [](const Json& value) { return value.is_string(); };
  if (!fields.is_object() || !std::all_of(fields.begin(), fields.end(), is_text)) {
    throw FileError(
        fmt::format("{} is corrupt: its {} is not a JSON object of strings.", path, metadata_key));
  }
  return fields.get<Metadata>();
}

Header parse_header(const std::string& path, const std::string& text) {
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) throw FileError(path + " is corrupt: its header is not a JSON object.");
  std::vector<Entry> entries;
  Metadata metadata;
  for (const auto& item : header.items()) {
    if (item.key() == metadata_key) {
      metadata = parse_metadata(path, item.value());
      continue;
    }
    try {
      entries.push_back(parse_entry(item.key(), item.value()));
    } catch (const Error& error) {
      throw FileError(fmt::format("{}, tensor {}: {}", path, item.key(), error.what()));
    }
  }
  std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::pair(a.begin, a.end) < std::pair(b.begin, b.end);
  });
  return {std::move(entries), std::move(metadata), length_bytes + std::ssize(text)};
}

/// Tensors that fill the file exactly cannot ask for more memory than it is long.
void check_coverage(const std::string& path, const std::vector<Entry>& entries, int64_t available) {
  int64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != covered) {
      throw FileError(
          fmt::format("{}, tensor {}: expected its data to begin at offset {}, found {}.", path,
                      entry.name, covered, entry.begin));
    }
    covered = entry.end;
  }
  if (covered != available) {
    throw FileError(fmt::format("{} is {}: its tensors need {} bytes after the header, found {}.",
                                path, covered > available ? "cut short" : "too long", covered,
                                available));
  }
}

Header read_header(const core::InputFile& file) {
  Header header = parse_header(file.path(), read_header_text(file));
  check_coverage(file.path(), header.entries, file.size() - header.data_offset);
  return header;
}

/// Padded so that the data begins at a multiple of eight.
std::string header_text(const std::string& path, const Json& header) {
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    throw FileError(fmt::format("Cannot write {}: a name or the metadata is not UTF-8.", path));
  }
  text.resize(core::round_up(std::ssize(text), length_bytes), ' ');
  if (text.size() > longest_header) {
    throw FileError(fmt::format("Cannot write {}: its header needs {} bytes, but the limit is {}.",
                                path, text.size(), longest_header));
  }
  return text;
}

/// With `mappings`, it adds the file's, and copies only what cannot be read in place.
SafetensorsFile read_whole(const core::InputFile& file, std::vector<Bytes>* mappings) {
  const core::FileVersion version(file);
  Header header = read_header(file);
  if (mappings != nullptr) mappings->push_back(map_file(file));
  NamedTensors tensors;
  for (const Entry& entry : header.entries) {
    const int64_t start = header.data_offset + entry.begin, length = entry.end - entry.begin;
    if (mappings != nullptr && is_floating(entry.dtype) && length > 0 &&
        start % size_of(entry.dtype) == 0) {
      tensors[entry.name] =
          tensor_over(mappings->back().part(start, length), entry.dtype, entry.shape);
      continue;
    }
    // A boolean byte in a file may hold more than 0 or 1.
    const DType stored = entry.dtype == DType::boolean ? DType::u8 : entry.dtype;
    const auto fill = [&](std::span<std::byte> bytes) { file.read(start, bytes); };
    tensors[entry.name] = host_tensor(stored, entry.shape, fill).to(entry.dtype);
  }
  version.check(file);
  return {std::move(tensors), std::move(header.metadata)};
}

struct Shard {
  std::string path;
  std::vector<std::string> tensors;  ///< Those that the index gives it.
  Metadata metadata;
};

Shard checked_shard(const std::string& index, const std::string& name,
                    const std::vector<std::string>& tensors) {
  if (!companion_file(index, name)) {
    throw FileError(fmt::format("{} names the shard {}, which is not a path within its folder.",
                                index, excerpt(name)));
  }
  // Errors name the link, since the files behind Hugging Face's are named by their hashes.
  const std::string path = std::filesystem::path(index).parent_path() / name;
  Header header = read_header(core::InputFile(path));
  std::set<std::string_view> held;
  for (const Entry& entry : header.entries) held.insert(entry.name);
  for (const std::string& tensor : tensors) {
    if (held.contains(tensor)) continue;
    throw FileError(
        fmt::format("{} lacks the tensor {}, which {} says it holds.", path, tensor, index));
  }
  return {path, tensors, std::move(header.metadata)};
}

/// Reads the headers, so that all the shards that are missing or cut short are named at once.
std::vector<Shard> shards_of(const core::InputFile& index) {
  if (index.size() > longest_header) {
    throw FileError(fmt::format("{} is too large: an index has at most {} bytes, found {}.",
                                index.path(), longest_header, index.size()));
  }
  std::vector<Shard> shards;
  std::vector<std::string> faults;
  for (const auto& [name, tensors] : parse_shard_index(index.path(), index.start(index.size()))) {
    try {
      shards.push_back(checked_shard(index.path(), name, tensors));
    } catch (const FileError& error) {
      faults.emplace_back(error.what());
    }
  }
  if (faults.empty()) return shards;
  throw core::all_faults(faults, fmt::format("shards of {} cannot be read", index.path()));
}

Metadata metadata_of(const std::vector<Shard>& shards) {
  Metadata metadata;
  for (const Shard& shard : shards) metadata.insert(shard.metadata.begin(), shard.metadata.end());
  return metadata;
}

/// If several shards hold a name, the index decides. A tensor that it omits is not lost.
SafetensorsFile read_sharded(const core::InputFile& index, std::vector<Bytes>* mappings) {
  const std::vector<Shard> shards = shards_of(index);
  NamedTensors listed, unlisted, repeated;
  for (const Shard& shard : shards) {
    NamedTensors tensors = read_whole(core::InputFile(shard.path), mappings).tensors;
    for (const std::string& name : shard.tensors) {
      if (listed.insert(tensors.extract(name)).inserted) continue;
      throw FileError(shard.path + " was replaced while it was being read.");
    }
    unlisted.merge(tensors);
    repeated.merge(tensors);
  }
  for (const auto& [name, tensor] : repeated) {
    if (listed.contains(name)) continue;
    throw FileError(fmt::format("{} omits the tensor {}, which several of its shards hold.",
                                index.path(), name));
  }
  listed.merge(unlisted);
  return {std::move(listed), metadata_of(shards)};
}

bool is_index(const core::InputFile& file) { return is_shard_index(file.start(64)); }

SafetensorsFile read_either(const std::string& path, std::vector<Bytes>* mappings) {
  const core::InputFile file(path);
  return is_index(file) ? read_sharded(file, mappings) : read_whole(file, mappings);
}

}  // namespace

SafetensorsFile read_safetensors_file(const std::string& path) {
  return read_either(path, nullptr);
}

MappedTensors map_safetensors(const std::string& path) {
  MappedTensors mapped;
  mapped.tensors = read_either(path, &mapped.files).tensors;
  return mapped;
}

void MappedTensors::drop_pages() const {
  for (const Bytes& file : files) core::drop_mapped_pages(file.view);
}

NamedTensors read_safetensors(const std::string& path) {
  return read_safetensors_file(path).tensors;
}

Metadata read_safetensors_metadata(const std::string& path) {
  const core::InputFile file(path);
  return is_index(file) ? metadata_of(shards_of(file)) : read_header(file).metadata;
}

void write_safetensors(const std::string& path, const NamedTensors& tensors,
                       const Metadata& metadata) {
  if (tensors.contains(metadata_key)) {
    throw FileError(fmt::format("Cannot write {}: the format keeps the name {} for itself.", path,
                                metadata_key));
  }
  Json header;
  header[metadata_key] = metadata;
  header[metadata_key].emplace("format", "pt");
  std::vector<Tensor> order;
  int64_t offset = 0;
  // With the widest first, each tensor is aligned for readers that map the file.
  for (const int width : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : tensors) {
      if (size_of(tensor.dtype()) != width) continue;
      const auto dtype_name = core::row_of(tensor.dtype()).safetensors;
      if (!dtype_name) {
        throw FileError(fmt::format("Cannot write {}: the format has no type for {}, which is {}.",
                                    path, name, tensor.dtype()));
      }
      const int64_t end = offset + tensor.elements() * width;
      header[name] = {{"dtype", *dtype_name},
                      {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                      {"data_offsets", {offset, end}}};
      order.push_back(tensor);
      offset = end;
    }
  }
  const std::string text = header_text(path, header);
  const uint64_t length = text.size();

  core::replace_file(path, [&](const core::WriteBytes& write) {
    write(std::as_bytes(std::span(&length, 1)));
    write(std::as_bytes(std::span(text)));
    for (const Tensor& tensor : order) write(HostBytes(tensor).bytes());
  });
}

}  // namespace ferry
