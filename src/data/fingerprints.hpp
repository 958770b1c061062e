#pragma once

// Knowing a sample again, in another file, order or place. Models store these numbers, so how they
// are made is part of a file format.

#include <span>
#include <string>
#include <vector>

#include "formats/stored_array.hpp"

namespace ferry {

struct Fingerprints {
  std::vector<uint64_t> of_samples;
  /// How often two samples would be equal if their features were independent. A table of a few
  /// categories has equal rows that are no copies of each other.
  double coincidence = 0;
};

uint64_t hash_bytes(std::string_view bytes);

/// Of the rows' values as a model can tell them apart, whatever their type: as f32, and the same
/// for 0 to 255 as for those numbers over 255. `offsets` is empty, or is first subtracted from each
/// row.
Fingerprints row_fingerprints(const StoredArray& array, std::span<const double> offsets = {});
/// Of the files' contents.
Fingerprints file_fingerprints(const std::vector<std::string>& paths);

}  // namespace ferry
