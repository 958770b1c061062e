#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/tables/csv_faults.hpp"

namespace ferry {

/// Names match as `plain_name` has them.
struct TableRequest {
  std::string label = {};
  bool has_label = true;  ///< If not, that column is passed over if it is there.
  /// The columns to read, in this order. By default all but the label and the ignored.
  std::vector<std::string> columns = {};
  std::vector<std::string> ignore = {};
  char decimal = 0;               ///< The mark, if it is known.
  char likely_decimal = 0;        ///< The mark to take if the file could mean either.
  bool may_be_odd = false;        ///< Even if it is at odds with the delimiter.
  bool may_lack_columns = false;  ///< Those of `columns` that are not there are then left out.
};

/// A column's cells, as they are written.
class TextColumn {
 public:
  explicit TextColumn(std::string name = {}) : name_(std::move(name)) {}

  const std::string& name() const { return name_; }
  int64_t size() const { return std::ssize(ends_); }
  std::string_view operator[](int64_t row) const {
    const size_t start = row == 0 ? 0 : ends_[row - 1];
    return {text_.data() + start, ends_[row] - start};
  }
  void push_back(std::string_view cell) { ends_.push_back((text_ += cell).size()); }

 private:
  std::string name_, text_;
  std::vector<size_t> ends_;
};

struct Table {
  std::string path;
  /// Rows that are not well formed are here and not below. Whoever reads the cells raises these,
  /// together with its own.
  Faults faults;
  int64_t header_line;
  std::vector<TextColumn> columns = {};  ///< Under the request's names, if it has any.
  std::optional<TextColumn> label = {};
  std::vector<int64_t> lines = {};        ///< For each row.
  std::vector<std::string> unasked = {};  ///< Columns besides those that the request names.
  char decimal = 0;                       ///< Zero if no number has a mark.
  bool has_odd_decimal = false;     ///< A point between semicolons, or a comma between commas.
  bool is_sorted_by_label = false;  ///< Whoever takes the labels sets it.

  char decimal_or_point() const { return decimal == 0 ? '.' : decimal; }
  std::vector<std::string> names() const;
  /// Keeps those rows alone.
  void keep(const std::vector<int64_t>& rows);
};

/// Finds the delimiter and the header, which titles may come before, by the names that are asked
/// for. If none is, the file need not have a header.
Table parse_table(const std::string& path, std::string_view file, const TableRequest& request);
/// The file may be gzipped.
Table read_table(const std::string& path, const TableRequest& request);

}  // namespace ferry
