#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ferry {

/// A finite number as people write it, with `decimal` ('.' or ',') before its fraction. Its
/// thousands may be grouped by the other mark, a space or an apostrophe.
std::optional<double> parse_number(std::string_view text, char decimal);

/// Names match whatever their letter case, spaces, hyphens and underscores.
struct TableRequest {
  std::string label = {};
  bool has_label = true;  ///< If not, that column is passed over if it is there.
  /// The columns to read as numbers, in this order. By default all but the label and the ignored.
  std::vector<std::string> columns = {};
  std::vector<std::string> ignore = {};
  char decimal = 0;         ///< The mark, if it is known.
  char likely_decimal = 0;  ///< The mark to take if the file could mean either.
};

struct Table {
  std::vector<std::string> columns;
  std::vector<double> values;  ///< [rows, columns]
  std::vector<int64_t> lines;  ///< For each row.
  std::string label;
  std::vector<std::string> labels;
  std::vector<double> label_numbers;  ///< NaN for a label that is not a number.
  char decimal = 0;                   ///< Zero if no number has a mark.
};

/// Finds the delimiter and the header, which titles may come before, by the names that are asked
/// for. If none is, the file need not have a header.
Table parse_table(const std::string& path, std::string_view file, const TableRequest& request);

}  // namespace ferry
