#include "io/tables/csv_decimal.hpp"

#include <set>

#include "base/format.hpp"
#include "io/bytes.hpp"
#include "io/tables/csv_cells.hpp"

namespace ferry {
namespace {

/// Do most of its first values look like numbers? Other text says nothing of the decimal mark.
bool holds_amounts(const TextColumn& column) {
  constexpr int64_t most_inspected = 100;
  int64_t values = 0, amounts = 0;
  for (int64_t row = 0; row < column.size() && values < most_inspected; ++row) {
    if (marks_a_missing_number(column[row])) continue;
    ++values;
    if (parse_amount(column[row], '.') || parse_amount(column[row], ',')) ++amounts;
  }
  return 2 * amounts > values;
}

class DecimalFinder {
 public:
  DecimalFinder(Table& table, const CsvHeader& header, const std::vector<size_t>& inputs,
                const TableRequest& request)
      : table_(table), header_(header), inputs_(inputs), request_(request) {}

  /// "1,234" fits both marks, but "1,5" and "1,234.5" tell.
  char find_decimal() {
    std::vector<const TextColumn*> columns;
    for (const TextColumn& column : table_.columns) {
      if (holds_amounts(column)) columns.push_back(&column);
    }
    if (table_.label && holds_amounts(*table_.label)) columns.push_back(&*table_.label);
    std::string_view doubtful;
    int64_t doubtful_line = 0;
    for (int64_t row = 0; row < std::ssize(table_.lines); ++row) {
      for (const TextColumn* column : columns) {
        const std::string_view cell = (*column)[row];
        if (cell.find_first_of(".,") == std::string_view::npos) continue;
        const bool fits_point = parse_amount(cell, '.').has_value();
        if (fits_point != parse_amount(cell, ',').has_value()) return fits_point ? '.' : ',';
        if (!fits_point || !doubtful.empty()) continue;
        doubtful = cell;
        doubtful_line = table_.lines[row];
      }
    }
    return doubtful.empty() ? '\0' : likely_decimal(doubtful, doubtful_line);
  }

  bool is_odd(char decimal) const {
    const char delimiter = header_.body.delimiter;
    return (decimal == '.' && delimiter == ';') || (decimal == ',' && delimiter == ',');
  }

 private:
  /// What the columns that were not asked for show, if they agree.
  char decimal_of_other_columns() const {
    std::vector<TextColumn> others(header_.names.size());
    std::vector<bool> is_asked(others.size());
    for (const size_t column : inputs_) is_asked[column] = true;
    for (CsvRows rows(header_.body); rows.next();) {
      if (rows.fields().size() < others.size()) continue;
      for (size_t i = 0; i < others.size(); ++i) {
        if (!is_asked[i]) others[i].push_back(rows.fields()[i]);
      }
    }
    std::set<char> marks;
    for (const TextColumn& column : others) {
      if (!holds_amounts(column)) continue;
      for (int64_t row = 0; row < column.size(); ++row) {
        const bool fits_point = parse_amount(column[row], '.').has_value();
        if (fits_point != parse_amount(column[row], ',').has_value())
          marks.insert(fits_point ? '.' : ',');
      }
    }
    return marks.size() == 1 ? *marks.begin() : '\0';
  }

  char likely_decimal(std::string_view cell, int64_t line) {
    const char mark = cell[cell.find_first_of(".,")];
    const char delimiter = header_.body.delimiter;
    const char usual = delimiter == ';' ? ',' : delimiter == ',' || delimiter == ' ' ? '.' : '\0';
    // Those may hold versions or lists, so they need a second witness.
    const char shown = decimal_of_other_columns();
    if (shown != 0 && (shown == usual || shown == request_.likely_decimal)) return shown;
    const bool is_likely =
        mark == request_.likely_decimal && (request_.may_be_odd || !is_odd(mark));
    const bool is_contradicted = shown != 0 && shown != mark && !is_odd(shown);
    if ((is_likely || (mark == '.' && usual == '.')) && !is_contradicted) return mark;
    // Only training has an option for it.
    const char* advice = request_.has_label
                             ? "Name the decimal mark with --decimal."
                             : "Write the numbers ungrouped, and a fraction with a fourth digit.";
    table_.faults.add(line, "the decimal mark",
                      fmt::format("the '{}' in {} could be a decimal mark or group thousands, and "
                                  "no other number tells.",
                                  mark, excerpt(cell)),
                      advice);
    return mark;
  }

  Table& table_;
  const CsvHeader& header_;
  const std::vector<size_t>& inputs_;
  const TableRequest& request_;
};

}  // namespace

void settle_decimal(Table& table, const CsvHeader& header, const std::vector<size_t>& inputs,
                    const TableRequest& request) {
  DecimalFinder finder(table, header, inputs, request);
  table.decimal = request.decimal != 0 ? request.decimal : finder.find_decimal();
  table.has_odd_decimal = finder.is_odd(table.decimal);
}

}  // namespace ferry
