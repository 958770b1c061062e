#pragma once

// From one number for each of a table's columns to a model's inputs. That number is a category's
// index or `unseen_category`, 0 or 1 for a boolean, a date's seconds, and NaN if it is missing.

#include "ferry/data_files.hpp"

namespace ferry {

constexpr double unseen_category = -1;
constexpr double seconds_per_day = 86'400;

int64_t feature_count(const ColumnEncoding& encoding);

/// Also for a preprocessing that lists none.
const ColumnEncoding& encoding_of(const Preprocessing& preprocessing, size_t column);

/// The shape of a sample as an array holds it, which for a table is [columns].
Shape given_shape(const Preprocessing& preprocessing);

/// What to take from each column so that f32 tells its values apart: its mean if they all lie far
/// from 0, and else 0. Empty unless it is a table that is standardised.
std::vector<double> column_offsets(const Preprocessing& preprocessing);

/// From [n, columns] on any device to f32 [n, features] on the CPU, standardised.
Tensor table_features(const Tensor& rows, const Preprocessing& preprocessing);

}  // namespace ferry
