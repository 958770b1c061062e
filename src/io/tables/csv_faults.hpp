#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ferry/error.hpp"

namespace ferry {

/// Its message has a line for each of the `faults`.
struct TableError : FileError {
  TableError(const FileError& error, std::vector<std::string> faults)
      : FileError(error), faults(std::move(faults)) {}
  std::vector<std::string> faults;
};

/// What is wrong with a table, gathered so that one message can tell it all.
class Faults {
 public:
  explicit Faults(std::string path) : path_(std::move(path)) {}

  /// Faults of one `kind`, such as a column's, share their advice. After the first few of a kind
  /// only their lines are kept, so that a spoilt column does not hide the others.
  void add(int64_t line, const std::string& kind, const std::string& reason,
           const std::string& advice = "");
  bool empty() const { return kinds_.empty(); }
  /// Throws a TableError, if there are any.
  void raise() const;

 private:
  struct Kind {
    std::vector<std::pair<int64_t, std::string>> told;
    std::vector<int64_t> other_lines;
  };

  std::string path_;
  std::map<std::string, Kind> kinds_;
};

/// Ascending lines, as "line 3" or "lines 3, 7-9". Of more than `most` runs the rest are "...".
std::string line_list(const std::vector<int64_t>& lines, size_t most);

}  // namespace ferry
