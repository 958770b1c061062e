#pragma once

// NumPy's files. Tensors are read onto the CPU, and written from any device.
//
// Types that ferry lacks become the nearest that it has: uint16 is read as i32, uint32 and uint64
// as i64, and longdouble as f64; bf16 is written as float32. Arrays that hold no real numbers
// (complex, text, dates, records, objects) are refused with a FileError.

#include <string>
#include <utility>
#include <vector>

#include "ferry/export.hpp"
#include "ferry/tensor.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// Of several arrays that were saved to one file, the first, as in NumPy.
Tensor read_npy(const std::string& path);
/// The same without reading it: the system fetches the parts that are used, so the file may be
/// larger than memory. Once the file is written to, using the tensor throws a FileError. An array
/// whose type has to be converted is read after all.
Tensor map_npy(const std::string& path);
/// An existing file is replaced only once the new one is complete.
void write_npy(const std::string& path, const Tensor& array);

/// In the archive's order. The names have no ".npy".
using NpzMembers = std::vector<std::pair<std::string, Tensor>>;

struct NpzOptions {
  bool compress = false;
};

NpzMembers read_npz(const std::string& path);
/// An existing file is replaced only once the new one is complete.
void write_npz(const std::string& path, const NpzMembers& arrays, const NpzOptions& options = {});

}  // namespace ferry
FERRY_EXPORT_END
