#pragma once

#include <string>

#include "ferry/saving.hpp"
#include "io/bytes.hpp"

namespace ferry {

struct SafetensorsFile {
  NamedTensors tensors;
  Metadata metadata;
};

/// Opens the file once, so the two parts belong together even if it is being replaced.
SafetensorsFile read_safetensors_file(const std::string& path);

/// Tensors that are read from their files when they are used.
struct MappedTensors {
  NamedTensors tensors;
  std::vector<Bytes> files;

  /// Hands back the memory that reading them has taken so far.
  void drop_pages() const;
};

MappedTensors map_safetensors(const std::string& path);

}  // namespace ferry
