#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/text_file.hpp"

namespace ferry {

/// The file as UTF-8. It is that already, or UTF-16 with a byte order mark, or else Windows-1252.
std::string csv_text(const std::string& path, std::string_view file);

/// Where rows begin, and what parts their fields.
struct CsvStart {
  std::string_view text;
  int64_t line = 1;
  char delimiter = ',';
};

/// The rows of RFC 4180 text, one at a time, without those that are blank.
class CsvRows {
 public:
  explicit CsvRows(const CsvStart& start) : rest_(start) {}

  /// False at the end.
  bool next();
  /// Without the spaces around them.
  const std::vector<std::string>& fields() const { return fields_; }
  /// The one that the row begins on.
  int64_t line() const { return line_; }
  /// What is wrong with the row, whose fields then mean nothing. Empty if it is well formed.
  const std::string& fault() const { return fault_; }
  const CsvStart& rest() const { return rest_; }

 private:
  /// Within a field. A quote that follows another at once stands for itself.
  enum class Place { start, unquoted, quoted, after_quote, after_quote_and_space };

  void read_row();
  /// Gives the place after the character.
  Place read_character(char c, Place place);

  CsvStart rest_;
  std::vector<std::string> fields_;
  std::string fault_;
  int64_t line_ = 0;
};

}  // namespace ferry
