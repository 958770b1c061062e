#pragma once

#include "io/arrays/stored_array.hpp"
#include "io/zip.hpp"

namespace ferry {

constexpr std::string_view npy_mark = "\x93NUMPY";

/// The array in an npy file's bytes, which it refers to.
StoredArray parse_npy(const std::string& source, const Bytes& file);
/// The same array, independent of its file.
StoredArray in_memory(StoredArray array);

/// An npz file's members that hold arrays, named without ".npy".
std::vector<ZipMember> npz_members(const std::string& path, const Bytes& archive);
/// In memory, and checked against its checksum.
StoredArray unpack_npy(const ZipMember& member);

/// What comes before a row-major array's bytes in its npy file.
std::string npy_header(const StoredArray& array);

}  // namespace ferry
