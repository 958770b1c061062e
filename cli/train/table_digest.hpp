#pragma once

// A resumed run prepares a table as was saved, whatever it holds now. These tell if it has changed.

#include <string>

#include "ferry/data_files.hpp"

namespace ferry::cli {

/// Follows from the training rows' inputs and targets, and their order. Empty if it is no table.
std::string table_digest(const OpenedData& data);

/// For a checkpoint without a digest: are these the rows that the means and deviations came from?
bool is_standardised(const OpenedData& data);

}  // namespace ferry::cli
