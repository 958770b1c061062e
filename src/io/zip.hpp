#pragma once

// ZIP archives, stored or deflated, with ZIP64. libzip does not say where a member's bytes lie, so
// it cannot map one, and Debian 12's minizip ignores 64-bit sizes. So the directory is read here,
// and zlib does the rest.

#include <initializer_list>
#include <vector>

#include "io/bytes.hpp"
#include "platform/files.hpp"

namespace ferry {

struct ZipMember {
  std::string name;
  std::string source;  ///< "data.npz, member x.npy"
  int64_t size;        ///< Unpacked.
  bool is_deflated;
  uint32_t checksum;
  Bytes packed;
};

/// The files in the archive, in the order of its directory.
std::vector<ZipMember> zip_members(const std::string& path, const Bytes& archive);
/// Its contents in new memory. The checksum is verified unless `most` leaves some out.
Bytes unpack(const ZipMember& member, int64_t most = INT64_MAX);
/// The contents of a member that is not deflated, where they lie, once their checksum is verified.
Bytes in_place(const ZipMember& member);

class ZipWriter {
 public:
  /// Sizes, offsets and counts from `zip64_from` on get ZIP64's fields, as do any that need them.
  explicit ZipWriter(core::WriteBytes write, int64_t zip64_from = INT64_MAX)
      : write_(std::move(write)), zip64_from_(zip64_from) {}

  void add(const std::string& name, std::initializer_list<std::string_view> parts, bool compress);
  void finish();

 private:
  void put(std::string_view bytes);

  core::WriteBytes write_;
  int64_t zip64_from_;
  int64_t written_ = 0, members_ = 0;
  std::string directory_;
};

}  // namespace ferry
