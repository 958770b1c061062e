#pragma once

#include "plugins/tiff_library.hpp"

namespace ferry::core::tiff {

std::unique_ptr<TiffFile> first_page(const std::string& source, std::string_view file);

}  // namespace ferry::core::tiff
