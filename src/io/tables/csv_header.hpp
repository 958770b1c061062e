#pragma once

#include <optional>
#include <unordered_map>

#include "io/tables/csv_rows.hpp"

namespace ferry {

/// The same for names that differ only in letter case, spaces, hyphens, underscores and Unicode's
/// ways to write a letter.
std::string plain_name(std::string_view name);

struct CsvHeader {
  std::vector<std::string> names;  ///< Without empty ones at the end.
  int64_t line = 0;
  CsvStart body;
  bool is_in_file = true;  ///< If not, the names are the columns' positions, from 1.

  /// The first few names, for a message.
  std::string listing() const;
};

/// Among the first rows, under any usual delimiter, the first of the fullest that have `name`; or
/// of all, if none has. A table of numbers need not have one, unless `name` is a word.
CsvHeader find_header(const std::string& path, std::string_view text, const std::string& name);

/// Finds columns by name in constant time, as a table may have one for each pixel.
class ColumnIndex {
 public:
  explicit ColumnIndex(const std::vector<std::string>& names);

  /// The columns that have this name, or else one like it.
  std::vector<size_t> find(const std::string& name) const;

 private:
  std::unordered_map<std::string, std::vector<size_t>> exact_, plain_;
};

}  // namespace ferry
