#pragma once

#include <string>

#include "ferry/data_files.hpp"

namespace ferry::cli {

/// A few lines that say how each of a table's columns is read. Empty if it is no table.
std::string column_listing(const Preprocessing& preprocessing);

}  // namespace ferry::cli
