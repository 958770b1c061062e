#pragma once

// From a column's text to one number for each row, as features.hpp describes them.

#include "data/inputs/inputs.hpp"

namespace ferry {

struct ColumnValues {
  std::vector<double> values;
  /// The lines with a category that the encoding lacks, and with a gap that it does not mark.
  std::vector<int64_t> unseen = {}, unmarked = {};
};

/// A cell that does not fit is added to `faults`. So is a gap, unless it can be filled.
ColumnValues read_column(const Table& table, const TextColumn& column,
                         const ColumnEncoding& encoding, bool fills_gaps, Faults& faults);

/// The start of the hundred years about the dates in those rows.
int first_year_of(const TextColumn& column, const Indices& rows, bool day_first);

/// What the first date that can be read in only one way shows, if there is one.
std::optional<bool> shows_day_first(const TextColumn& column);

}  // namespace ferry
