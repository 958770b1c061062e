#pragma once

#include <optional>

#include "formats/csv_rows.hpp"

namespace ferry {

struct CsvHeader {
  std::vector<std::string> names;  ///< Without empty ones at the end.
  int64_t line = 0;
  CsvStart body;

  /// The column that has this name, or else one like it. Throws if several have.
  std::optional<size_t> find(const std::string& path, const std::string& name) const;
  /// The same, but it throws if none has.
  size_t require(const std::string& path, const std::string& name) const;
  /// The first few names, for a message.
  std::string listing() const;
};

/// Among the first rows, under any usual delimiter, the first of the fullest that have `name`; or
/// of all, if none has.
CsvHeader find_header(const std::string& path, std::string_view text, const std::string& name);

}  // namespace ferry
