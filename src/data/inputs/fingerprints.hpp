#pragma once

// Knowing a sample again, in another file, order or place. Models store these numbers, so how they
// are made is part of a file format.

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ferry/tensor.hpp"

namespace ferry {

struct Fingerprints {
  std::vector<uint64_t> of_samples;
  /// How often two samples would be equal if their features were independent. A table of a few
  /// categories has equal rows that are no copies of each other.
  double coincidence = 0;
};

uint64_t hash_bytes(std::string_view bytes);

struct RowSource {
  int64_t count = 0, length = 0;
  /// Images come with their channels first. It is called from several threads.
  std::function<Tensor(const std::vector<int64_t>&)> read;
};

/// Of the rows' values as a model can tell them apart, whatever their type: as f32, and the same
/// for 0 to 255 as for those numbers over 255. `offsets` is empty, or is first subtracted from each
/// row.
Fingerprints row_fingerprints(const RowSource& source, std::span<const double> offsets = {});
/// A small picture has that of an array of its pixels. A large one has that of its file, as people
/// do not keep those in arrays, and decoding them all would cost an epoch.
Fingerprints picture_fingerprints(const std::vector<std::string>& paths);

}  // namespace ferry
