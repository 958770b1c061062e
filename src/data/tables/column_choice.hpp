#pragma once

// Deciding from its training rows what a table's column holds.

#include "data/inputs/inputs.hpp"

namespace ferry {

struct ColumnChoice {
  ColumnEncoding encoding = {};
  std::string left_out = {};  ///< Why it is no input, if it is none.
};

struct ColumnHints {
  char decimal = '.';
  bool is_regression = false;
  bool is_kept = false;  ///< It is an input even if it looks like ids.
  bool is_sorted_by_class = false;
};

ColumnChoice choose_encoding(const TextColumn& column, const Indices& training,
                             const ColumnHints& hints);

/// Does a number that is written with the unit `found` belong to a column of that `unit`?
bool fits_unit(double value, std::string_view found, std::string_view unit);

/// The one that most of the amounts among those rows have, which may be none.
std::string usual_unit(const TextColumn& column, const Indices& rows, char decimal);

/// Are they whole, all different, and no more spread out than the numbers of that many rows?
bool number_the_rows(std::vector<double> values, int64_t rows);

}  // namespace ferry
