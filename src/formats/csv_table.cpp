#include "formats/csv_table.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>

#include "base/environment.hpp"
#include "base/format.hpp"
#include "formats/bytes.hpp"
#include "formats/csv_header.hpp"

namespace ferry {
namespace {

bool is_number(const std::string& text) {
  return parse_number(text, '.').has_value() || parse_number(text, ',').has_value();
}

/// Is the row data, and not names? pandas names columns 0, 1, 2 and so on.
bool holds_numbers(const std::vector<std::string>& row) {
  bool counts = true;
  for (size_t i = 0; i < row.size(); ++i) counts = counts && row[i] == std::to_string(i);
  return !counts && std::ranges::all_of(row, is_number);
}

class TableReader {
 public:
  TableReader(const std::string& path, std::string_view text, const TableRequest& request)
      : path_(path), request_(request) {
    const std::string name = request.has_label         ? request.label
                             : request.columns.empty() ? ""
                                                       : request.columns[0];
    header_ = find_header(path, text, name);
    if (request.has_label && name.empty()) {
      throw FileError(fmt::format("{}: name the column of labels with --label. It has {}.", path,
                                  header_.listing()));
    }
    if (name.empty() && holds_numbers(header_.names)) do_without_header(text);
    if (request.has_label) label_ = header_.require(path, request.label);
    choose_columns();
    table_.decimal = request.decimal;
  }

  Table read() {
    for (const size_t column : inputs_) table_.columns.push_back(header_.names[column]);
    if (label_) table_.label = header_.names[*label_];
    for (CsvRows rows(path_, header_.body); rows.next();) read_row(rows.fields(), rows.line());
    if (table_.lines.empty()) throw error_at(path_, header_.line, "no rows follow the header.");
    return std::move(table_);
  }

 private:
  void do_without_header(std::string_view text) {
    for (int64_t line = 1; line < header_.line; ++line) take_line(text);
    header_.body = {text, header_.line, header_.body.delimiter};
    for (size_t i = 0; i < header_.names.size(); ++i) header_.names[i] = std::to_string(i + 1);
  }

  void choose_columns() {
    if (!request_.columns.empty()) return find_columns();
    std::set<size_t> passed_over;
    for (const std::string& name : request_.ignore)
      passed_over.insert(header_.require(path_, name));
    if (const auto label = header_.find(path_, request_.label)) passed_over.insert(*label);
    std::set<std::string_view> names;
    for (size_t column = 0; column < header_.names.size(); ++column) {
      const std::string& name = header_.names[column];
      if (passed_over.contains(column)) continue;
      if (name.empty() || name == "Unnamed: 0") {
        unnamed_.push_back(column);
        continue;
      }
      if (!names.insert(name).second) header_.require(path_, name);
      inputs_.push_back(column);
    }
    if (inputs_.empty()) throw error_at(path_, header_.line, "no column is left for the inputs.");
  }

  void find_columns() {
    // A table may have a column for each pixel, and they are nearly always in the same order.
    std::map<std::string_view, std::vector<size_t>> exact;
    for (size_t i = 0; i < header_.names.size(); ++i) exact[header_.names[i]].push_back(i);
    for (const std::string& name : request_.columns) {
      const std::vector<size_t>& found = exact[name];
      inputs_.push_back(found.size() == 1 ? found[0] : header_.require(path_, name));
    }
  }

  void read_row(const std::vector<std::string>& fields, int64_t line) {
    const size_t expected = header_.names.size();
    if (fields.size() < expected ||
        !std::all_of(fields.begin() + expected, fields.end(), std::mem_fn(&std::string::empty))) {
      throw error_at(path_, line,
                     fmt::format("expected {} fields, as on line {}, found {}.", expected,
                                 header_.line, fields.size()));
    }
    for (const size_t column : unnamed_) {
      if (fields[column].empty()) continue;
      if (column > 0) {
        throw error_at(path_, line,
                       fmt::format("column {} has a value, but no name on line {}.", column + 1,
                                   header_.line));
      }
      if (!table_.lines.empty()) continue;
      core::warn_once(path_ + ": the first column has no name, so it is taken to number the rows.");
    }
    for (const size_t column : inputs_) {
      const std::optional<double> value = number(fields[column], line);
      if (!value) throw not_a_number(fields[column], column, line);
      table_.values.push_back(*value);
    }
    if (label_) read_label(fields[*label_], line);
    table_.lines.push_back(line);
  }

  void read_label(const std::string& cell, int64_t line) {
    const std::optional<double> value = number(cell, line);
    if (cell.empty() || (!value && is_number(cell))) throw not_a_number(cell, *label_, line);
    table_.labels.push_back(cell);
    table_.label_numbers.push_back(value.value_or(NAN));
  }

  FileError not_a_number(const std::string& cell, size_t column, int64_t line) const {
    const std::string name = excerpt(header_.names[column]);
    if (cell.empty()) {
      return error_at(path_, line,
                      fmt::format("column {} is empty. Fill it in, or remove the row.", name));
    }
    const std::string advice =
        !is_number(cell) ? "Correct it, or leave the column out with --ignore."
        : decimal_line_ > 0
            ? fmt::format("The decimal mark is '{}', as on line {}.", table_.decimal, decimal_line_)
            : fmt::format("The decimal mark is '{}'.", table_.decimal);
    return error_at(
        path_, line,
        fmt::format("expected a number in column {}, found {}. {}", name, excerpt(cell), advice));
  }

  std::optional<double> number(const std::string& cell, int64_t line) {
    if (table_.decimal == 0 && cell.find_first_of(".,") != std::string::npos && is_number(cell)) {
      table_.decimal = find_decimal(cell, line);
    }
    return parse_number(cell, table_.decimal == 0 ? '.' : table_.decimal);
  }

  /// `cell` is the first number with a mark. "1,234" fits both, but "1,5" and "1,234.5" tell.
  char find_decimal(const std::string& cell, int64_t line) {
    std::vector<size_t> columns = inputs_;
    if (label_) columns.push_back(*label_);
    for (CsvRows rows(path_, header_.body); rows.next();) {
      for (const size_t column : columns) {
        if (column >= rows.fields().size()) continue;
        const bool fits_point = parse_number(rows.fields()[column], '.').has_value();
        if (fits_point == parse_number(rows.fields()[column], ',').has_value()) continue;
        decimal_line_ = rows.line();
        return fits_point ? '.' : ',';
      }
    }
    const char mark = cell[cell.find_first_of(".,")];
    if (mark == request_.likely_decimal || (mark == '.' && header_.body.delimiter == ','))
      return mark;
    // Only training has an option for it.
    const char* advice = request_.has_label
                             ? "Name the decimal mark with --decimal."
                             : "Write the numbers ungrouped, and a fraction with a fourth digit.";
    throw error_at(path_, line,
                   fmt::format("the '{}' in {} could be a decimal mark or group thousands, and no "
                               "other number tells. {}",
                               mark, excerpt(cell), advice));
  }

  const std::string& path_;
  const TableRequest& request_;
  CsvHeader header_;
  std::vector<size_t> inputs_, unnamed_;
  std::optional<size_t> label_;
  int64_t decimal_line_ = 0;
  Table table_;
};

}  // namespace

Table parse_table(const std::string& path, std::string_view file, const TableRequest& request) {
  // The text, and a double for each two of its bytes.
  check_memory(path, 5 * std::ssize(file));
  const std::string text = csv_text(path, file);
  return TableReader(path, text, request).read();
}

}  // namespace ferry
