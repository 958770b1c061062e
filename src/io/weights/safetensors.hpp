#pragma once

#include <string>

#include "ferry/saving.hpp"

namespace ferry {

struct SafetensorsFile {
  NamedTensors tensors;
  Metadata metadata;
};

/// Opens the file once, so the two parts belong together even if it is being replaced.
SafetensorsFile read_safetensors_file(const std::string& path);

}  // namespace ferry
