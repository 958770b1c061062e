// An archive is each member's local header and data, a directory with an entry for each member, and
// an end record that says where the directory is. A field that is all ones has its true value in a
// ZIP64 record.

#include "io/zip.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>

#include "base/format.hpp"
#include "io/wrong_format.hpp"
#include "platform/limits/memory.hpp"

namespace ferry {
namespace {

constexpr std::string_view local_mark = "PK\3\4", entry_mark = "PK\1\2", end_mark = "PK\5\6",
                           end64_mark = "PK\6\6", locator_mark = "PK\6\7";
constexpr int64_t local_bytes = 30, entry_bytes = 46, end_bytes = 22, end64_bytes = 56,
                  locator_bytes = 20;
constexpr uint16_t stored = 0, deflated = 8, zip64_field = 1;
constexpr uint16_t encrypted_flag = 1, utf8_flag = 1 << 11;
constexpr uint16_t plain_version = 20, zip64_version = 45;
/// zlib counts in 32 bits.
constexpr size_t longest_step = 1 << 30;

uint32_t checksum_of(std::string_view bytes, uint32_t so_far = 0) {
  if (bytes.empty()) return so_far;
  return crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

/// Gives the stream the next of `rest`, if it has used up what it had.
void feed(z_stream& stream, std::string_view& rest) {
  if (stream.avail_in > 0) return;
  stream.next_in = reinterpret_cast<const Bytef*>(rest.data());
  stream.avail_in = std::min(rest.size(), longest_step);
  rest.remove_prefix(stream.avail_in);
}

class Reader {
 public:
  Reader(const std::string& path, const Bytes& archive) : path_(path), archive_(archive) {}

  std::vector<ZipMember> members() const {
    auto [offset, count] = find_directory();
    std::vector<ZipMember> members;
    int64_t packed = 0;
    for (; count > 0; --count) {
      members.push_back(read_entry(offset));
      packed += members.back().packed.size();
      // Otherwise a small file could unpack the same data over and over.
      if (packed > archive_.size()) throw corrupt("its members overlap");
    }
    return members;
  }

 private:
  FileError corrupt(const std::string& reason) const {
    return FileError(fmt::format("{} is corrupt: {}.", path_, reason));
  }

  std::string_view bytes_at(uint64_t offset, uint64_t count, const char* what) const {
    const uint64_t size = archive_.size();
    if (offset <= size && count <= size - offset) return archive_.view.substr(offset, count);
    throw corrupt(fmt::format("{} needs {} bytes from byte {}, but the file has {}", what, count,
                              offset, size));
  }

  std::string_view record_at(uint64_t offset, int64_t count, std::string_view mark,
                             const char* what) const {
    const std::string_view record = bytes_at(offset, count, what);
    if (record.starts_with(mark)) return record;
    throw corrupt(fmt::format("expected {} at byte {}", what, offset));
  }

  /// Its offset, and the number of entries.
  std::pair<uint64_t, uint64_t> find_directory() const {
    const std::string_view all = archive_.view;
    if (!all.starts_with("PK")) throw wrong_format(path_, "an npz file", all.substr(0, 64));
    // Only a comment follows the end record.
    const int64_t earliest = std::max<int64_t>(archive_.size() - end_bytes - UINT16_MAX, 0);
    int64_t end = archive_.size() - end_bytes;
    while (end >= earliest && !all.substr(end).starts_with(end_mark)) --end;
    if (end < earliest) {
      throw FileError(path_ + " is cut short: the directory that ends a zip archive is missing.");
    }
    if (end < locator_bytes || !all.substr(end - locator_bytes).starts_with(locator_mark)) {
      return {number_at<uint32_t>(all, end + 16), number_at<uint16_t>(all, end + 10)};
    }
    const std::string_view end64 = record_at(number_at<uint64_t>(all, end - locator_bytes + 8),
                                             end64_bytes, end64_mark, "the ZIP64 end record");
    return {number_at<uint64_t>(end64, 48), number_at<uint64_t>(end64, 32)};
  }

  /// Replaces the values that are all ones, in this order, with those among the extra fields.
  void widen(std::initializer_list<uint64_t*> values, std::string_view extra) const {
    std::string_view wide;
    while (extra.size() >= 4) {
      const std::string_view field = extra.substr(4, number_at<uint16_t>(extra, 2));
      if (number_at<uint16_t>(extra, 0) == zip64_field) wide = field;
      extra.remove_prefix(4 + field.size());
    }
    for (uint64_t* value : values) {
      if (*value != UINT32_MAX) continue;
      if (wide.size() < sizeof(uint64_t)) throw corrupt("a member's ZIP64 sizes are missing");
      *value = number_at<uint64_t>(wide, 0);
      wide.remove_prefix(sizeof(uint64_t));
    }
  }

  /// Moves `offset` past the entry.
  ZipMember read_entry(uint64_t& offset) const {
    const std::string_view entry = record_at(offset, entry_bytes, entry_mark, "a directory entry");
    const auto name = bytes_at(offset + entry_bytes, number_at<uint16_t>(entry, 28), "a name");
    offset += entry_bytes + name.size();
    const auto extra = bytes_at(offset, number_at<uint16_t>(entry, 30), "an extra field");
    offset += extra.size() + number_at<uint16_t>(entry, 32);

    uint64_t packed_size = number_at<uint32_t>(entry, 20), size = number_at<uint32_t>(entry, 24),
             start = number_at<uint32_t>(entry, 42);
    widen({&size, &packed_size, &start}, extra);
    const std::string_view local = record_at(start, local_bytes, local_mark, "a member's header");
    start += local_bytes + number_at<uint16_t>(local, 26) + number_at<uint16_t>(local, 28);
    const std::string_view packed = bytes_at(start, packed_size, "a member");

    const std::string source = fmt::format("{}, member {}", path_, excerpt(name));
    const auto method = number_at<uint16_t>(entry, 10);
    if ((number_at<uint16_t>(entry, 8) & encrypted_flag) != 0) {
      throw FileError(source + " is encrypted. Save it again without a password.");
    }
    if (method != stored && method != deflated) {
      throw FileError(fmt::format("{}: expected it to be stored or deflated, found method {}.",
                                  source, method));
    }
    if (method == stored ? size != packed_size : size > packed_size * best_deflate_ratio) {
      throw FileError(
          fmt::format("{} is corrupt: {} bytes cannot unpack to {}.", source, packed_size, size));
    }
    return {.name = std::string(name),
            .source = source,
            .size = static_cast<int64_t>(size),
            .is_deflated = method == deflated,
            .checksum = number_at<uint32_t>(entry, 16),
            .packed = {packed, archive_.owner}};
  }

  const std::string& path_;
  const Bytes& archive_;
};

void inflate_into(const ZipMember& member, std::span<char> result) {
  z_stream stream = {};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw core::out_of_host_memory();
  const std::unique_ptr<z_stream, int (*)(z_streamp)> ending(&stream, inflateEnd);
  std::string_view rest = member.packed.view;
  int status = Z_OK;
  while (status == Z_OK && stream.total_out < result.size()) {
    feed(stream, rest);
    stream.next_out = reinterpret_cast<Bytef*>(result.data()) + stream.total_out;
    stream.avail_out = std::min(result.size() - stream.total_out, longest_step);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  if (stream.total_out == result.size()) return;
  if (status == Z_MEM_ERROR) throw core::out_of_host_memory();
  member.packed.check();
  throw FileError(fmt::format("{} is corrupt: it unpacks to {} of its {} bytes.", member.source,
                              stream.total_out, member.size));
}

void verify(const ZipMember& member, const Bytes& contents) {
  const uint32_t found = checksum_of(contents.view);
  member.packed.check();
  if (found != member.checksum)
    throw FileError(member.source + " is corrupt: its checksum is wrong.");
}

std::string deflate_all(std::initializer_list<std::string_view> parts) {
  z_stream stream = {};
  constexpr int default_memory_level = 8;
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, -MAX_WBITS, default_memory_level,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw core::out_of_host_memory();
  }
  const std::unique_ptr<z_stream, int (*)(z_streamp)> ending(&stream, deflateEnd);
  std::string packed, piece(1 << 16, '\0');
  const auto step = [&](int flush) {
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    const int status = deflate(&stream, flush);
    packed.append(piece, 0, piece.size() - stream.avail_out);
    return status;
  };
  for (std::string_view rest : parts) {
    for (feed(stream, rest); stream.avail_in > 0; feed(stream, rest)) step(Z_NO_FLUSH);
  }
  while (step(Z_FINISH) == Z_OK) continue;
  return packed;
}

std::string zip64_extra(std::initializer_list<int64_t> values) {
  std::string extra;
  append_number<uint16_t>(extra, zip64_field);
  append_number<uint16_t>(extra, values.size() * sizeof(uint64_t));
  for (const int64_t value : values) append_number<uint64_t>(extra, value);
  return extra;
}

}  // namespace

std::vector<ZipMember> zip_members(const std::string& path, const Bytes& archive) {
  return Reader(path, archive).members();
}

Bytes unpack(const ZipMember& member, int64_t most) {
  const int64_t size = std::min(member.size, most);
  Bytes contents = member.is_deflated
                       ? make_bytes(member.source, size,
                                    [&](std::span<char> result) { inflate_into(member, result); })
                       : copy_bytes(member.source, member.packed.view.substr(0, size));
  if (size == member.size) verify(member, contents);
  return contents;
}

Bytes in_place(const ZipMember& member) {
  verify(member, member.packed);
  return member.packed;
}

void ZipWriter::put(std::string_view bytes) {
  write_(std::as_bytes(std::span(bytes)));
  written_ += std::ssize(bytes);
}

void ZipWriter::add(const std::string& name, std::initializer_list<std::string_view> parts,
                    bool compress) {
  if (name.size() > UINT16_MAX) {
    throw Error(fmt::format("The name {} is too long for a zip archive.", excerpt(name)));
  }
  uint32_t checksum = 0;
  int64_t size = 0;
  for (const std::string_view part : parts) {
    checksum = checksum_of(part, checksum);
    size += std::ssize(part);
  }
  const std::string packed = compress ? deflate_all(parts) : "";
  const int64_t packed_size = compress ? std::ssize(packed) : size, start = written_;
  const bool is_wide =
      std::max({size, packed_size, start}) >= std::min<int64_t>(zip64_from_, UINT32_MAX);

  // What the local header and the directory's entry have in common.
  const auto fields = [&](const std::string& extra) {
    constexpr uint16_t midnight = 0, first_day_of_1980 = 1 << 5 | 1;
    std::string bytes;
    for (const uint16_t field : {is_wide ? zip64_version : plain_version, utf8_flag,
                                 compress ? deflated : stored, midnight, first_day_of_1980}) {
      append_number<uint16_t>(bytes, field);
    }
    append_number<uint32_t>(bytes, checksum);
    append_number<uint32_t>(bytes, is_wide ? UINT32_MAX : packed_size);
    append_number<uint32_t>(bytes, is_wide ? UINT32_MAX : size);
    append_number<uint16_t>(bytes, name.size());
    append_number<uint16_t>(bytes, extra.size());
    return bytes;
  };
  const std::string local_extra = is_wide ? zip64_extra({size, packed_size}) : "";
  put(std::string(local_mark) + fields(local_extra) + name + local_extra);
  if (compress) {
    put(packed);
  } else {
    for (const std::string_view part : parts) put(part);
  }

  const std::string extra = is_wide ? zip64_extra({size, packed_size, start}) : "";
  directory_ += entry_mark;
  append_number<uint16_t>(directory_, zip64_version);
  directory_ += fields(extra);
  directory_.append(10, '\0');  // No comment, disk number or attributes.
  append_number<uint32_t>(directory_, is_wide ? UINT32_MAX : start);
  directory_ += name + extra;
  ++members_;
}

void ZipWriter::finish() {
  const int64_t start = written_, size = std::ssize(directory_);
  put(directory_);
  const bool is_wide =
      written_ >= std::min<int64_t>(zip64_from_, UINT32_MAX) || members_ >= UINT16_MAX;
  std::string end;
  if (is_wide) {
    end += end64_mark;
    append_number<uint64_t>(end, end64_bytes - 12);  // What follows this field.
    for (int i = 0; i < 2; ++i) append_number<uint16_t>(end, zip64_version);
    end.append(8, '\0');  // Disk numbers.
    for (const int64_t field : {members_, members_, size, start})
      append_number<int64_t>(end, field);
    end += locator_mark;
    end.append(4, '\0');
    append_number<int64_t>(end, written_);
    append_number<uint32_t>(end, 1);  // The number of disks.
  }
  end += end_mark;
  end.append(4, '\0');
  for (int i = 0; i < 2; ++i) append_number<uint16_t>(end, is_wide ? UINT16_MAX : members_);
  for (const int64_t field : {size, start})
    append_number<uint32_t>(end, is_wide ? UINT32_MAX : field);
  end.append(2, '\0');  // No comment.
  put(end);
}

}  // namespace ferry
