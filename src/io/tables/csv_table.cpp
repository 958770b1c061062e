#include "io/tables/csv_table.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <set>

#include "base/format.hpp"
#include "io/bytes.hpp"
#include "io/gzip.hpp"
#include "io/tables/csv_cells.hpp"
#include "io/tables/csv_decimal.hpp"
#include "io/tables/csv_header.hpp"
#include "io/text.hpp"
#include "platform/environment.hpp"

namespace ferry {
namespace {

/// The text twice, and a position and a double for each two of its bytes.
constexpr int64_t memory_per_byte = 10;

/// pandas gives a name to a column that it read without one, such as its own row numbers.
bool is_unnamed(const std::string& name) { return name.empty() || name.starts_with("Unnamed: "); }

bool ends_with_its_sum(const TextColumn& column, char decimal) {
  const int64_t last = column.size() - 1;
  const std::optional<Amount> total = parse_amount(column[last], decimal);
  if (!total || total->value == 0) return false;
  double sum = 0;
  for (int64_t row = 0; row < last; ++row)
    sum += parse_amount(column[row], decimal).value_or(Amount{}).value;
  // The cells may be shown with fewer digits than were added up.
  return std::abs(sum - total->value) <= 0.01 * std::abs(total->value);
}

class TableReader {
 public:
  TableReader(const std::string& path, std::string_view text, const TableRequest& request)
      : request_(request),
        header_(find_header(path, text, name_to_go_by(request))),
        index_(header_.names),
        table_{path, Faults(path), header_.line} {
    if (request.has_label && request.label.empty()) {
      throw FileError(fmt::format("{}: name the column of labels with --label. It has {}.", path,
                                  header_.listing()));
    }
    if (request.has_label) label_ = require(request.label);
    if (request.columns.empty()) {
      choose_columns();
    } else {
      find_columns();
    }
    table_.faults.raise();
    if (inputs_.empty() && !request.may_lack_columns)
      throw error_at(path, header_.line, "no column is left for the inputs.");
  }

  Table read() {
    if (label_) table_.label.emplace(header_.names[*label_]);
    for (CsvRows rows(header_.body); rows.next();) {
      if (is_whole_row(rows)) add_row(rows.fields(), rows.line());
    }
    if (table_.lines.empty()) {
      table_.faults.raise();
      throw error_at(table_.path, header_.line, "no rows follow the header.");
    }
    settle_decimal(table_, header_, inputs_, request_);
    drop_totals();
    return std::move(table_);
  }

 private:
  static std::string name_to_go_by(const TableRequest& request) {
    if (request.has_label) return request.label;
    return request.columns.empty() ? "" : request.columns[0];
  }

  std::optional<size_t> find(const std::string& name) {
    const std::vector<size_t> found = index_.find(name);
    if (found.empty()) return std::nullopt;
    if (found.size() > 1) {
      table_.faults.add(
          header_.line, "the header",
          fmt::format("more than one column is named {}. Rename one.", excerpt(name)));
    }
    return found[0];
  }

  std::optional<size_t> require(const std::string& name) {
    const std::optional<size_t> column = find(name);
    if (column) return column;
    table_.faults.add(header_.line, "the header",
                      fmt::format("expected a column named {}.", excerpt(name)),
                      fmt::format("The header has {}.", header_.listing()));
    return std::nullopt;
  }

  void add_input(size_t column, const std::string& name) {
    inputs_.push_back(column);
    table_.columns.emplace_back(name);
  }

  void choose_columns() {
    std::set<std::optional<size_t>> passed_over = {request_.has_label ? label_
                                                                      : find(request_.label)};
    for (const std::string& name : request_.ignore) passed_over.insert(require(name));
    std::set<std::string_view> names, repeated;
    for (size_t column = 0; column < header_.names.size(); ++column) {
      const std::string& name = header_.names[column];
      if (passed_over.contains(column)) continue;
      if (is_unnamed(name)) {
        unnamed_.push_back(column);
        continue;
      }
      if (!names.insert(name).second && repeated.insert(name).second) find(name);
      add_input(column, name);
    }
  }

  void find_columns() {
    // Without the label's column, the positions of those after it are one less.
    if (!header_.is_in_file && !label_ && header_.names.size() == request_.columns.size()) {
      for (size_t i = 0; i < header_.names.size(); ++i) add_input(i, request_.columns[i]);
      return;
    }
    std::vector<bool> is_asked(header_.names.size());
    if (label_) is_asked[*label_] = true;
    for (const std::string& name : request_.columns) {
      const std::optional<size_t> column = request_.may_lack_columns ? find(name) : require(name);
      if (!column) continue;
      if (is_asked[*column]) {
        table_.faults.add(header_.line, "the header",
                          fmt::format("column {} cannot be both the model's input {} and {}.",
                                      excerpt(header_.names[*column]), excerpt(name),
                                      column == label_ ? "the label" : "another"));
      }
      is_asked[*column] = true;
      add_input(*column, name);
    }
    for (const std::string& name : request_.ignore) {
      for (const size_t column : index_.find(name)) is_asked[column] = true;
    }
    for (size_t i = 0; i < is_asked.size(); ++i) {
      if (!is_asked[i] && !is_unnamed(header_.names[i])) table_.unasked.push_back(header_.names[i]);
    }
  }

  bool is_whole_row(const CsvRows& rows) {
    if (!rows.fault().empty()) {
      table_.faults.add(rows.line(), "the quotes", rows.fault());
      return false;
    }
    const std::vector<std::string>& fields = rows.fields();
    const size_t expected = header_.names.size();
    // NumPy's footer, which spaces cut into fields.
    if (header_.body.delimiter == ' ' && fields[0] == "#") return false;
    if (fields.size() < expected ||
        !std::all_of(fields.begin() + expected, fields.end(), std::mem_fn(&std::string::empty))) {
      // NumPy's footer, or a note between rows.
      if (fields.size() == 1 && fields[0].starts_with("# ")) return false;
      table_.faults.add(rows.line(), "the number of fields",
                        fmt::format("expected {} fields, as on line {}, found {}.", expected,
                                    header_.line, fields.size()));
      return false;
    }
    // Names that are all numbers, as wavelengths are, look like a first row.
    if (rows.line() == header_.line && fields == request_.columns) return false;
    // Files that were joined repeat their header.
    return !std::equal(header_.names.begin(), header_.names.end(), fields.begin()) ||
           is_number(header_.names.back());
  }

  void add_row(const std::vector<std::string>& fields, int64_t line) {
    for (size_t i = 0; i < unnamed_.size(); ++i) {
      const size_t column = unnamed_[i];
      if (fields[column].empty()) continue;
      // An index of several levels has that many columns, which come first.
      if (column > i && header_.names[column].empty()) {
        table_.faults.add(line, fmt::format("column {}", column + 1),
                          fmt::format("column {} has a value, but no name on line {}.", column + 1,
                                      header_.line));
      } else if (table_.lines.empty()) {
        core::warn_once(fmt::format("{}: column {} has no name, so it is taken to number the rows.",
                                    table_.path, column + 1));
      }
    }
    for (size_t i = 0; i < inputs_.size(); ++i) table_.columns[i].push_back(fields[inputs_[i]]);
    if (table_.label && label_) table_.label->push_back(fields[*label_]);
    table_.lines.push_back(line);
    last_title_ = *std::ranges::find_if_not(fields, &std::string::empty);
  }

  void drop_totals() {
    const std::string title = lower_case(last_title_);
    const auto is_summed = [&](const TextColumn& column) {
      return ends_with_its_sum(column, table_.decimal_or_point());
    };
    const bool is_total = title.starts_with("total") || title.ends_with(" total") ||
                          title.starts_with("sum") || title.starts_with("gesamt");
    if (!is_total || table_.lines.size() < 3 || std::ranges::none_of(table_.columns, is_summed))
      return;
    core::warn_once(fmt::format("{}, line {} holds the columns' totals, so it is left out.",
                                table_.path, table_.lines.back()));
    std::vector<int64_t> rows(table_.lines.size() - 1);
    std::iota(rows.begin(), rows.end(), 0);
    table_.keep(rows);
  }

  const TableRequest& request_;
  CsvHeader header_;
  ColumnIndex index_;
  Table table_;
  std::vector<size_t> inputs_, unnamed_;
  std::optional<size_t> label_;
  std::string last_title_;  ///< The first cell of the last row that is not empty.
};

}  // namespace

std::vector<std::string> Table::names() const {
  std::vector<std::string> all;
  all.reserve(columns.size());
  for (const TextColumn& column : columns) all.push_back(column.name());
  return all;
}

void Table::keep(const std::vector<int64_t>& rows) {
  const auto thin = [&](TextColumn& column) {
    TextColumn kept(column.name());
    for (const int64_t row : rows) kept.push_back(column[row]);
    column = std::move(kept);
  };
  std::ranges::for_each(columns, thin);
  if (label) thin(*label);
  for (size_t i = 0; i < rows.size(); ++i) lines[i] = lines[rows[i]];
  lines.resize(rows.size());
}

Table parse_table(const std::string& path, std::string_view file, const TableRequest& request) {
  check_memory(path, memory_per_byte * std::ssize(file));
  const std::string text = csv_text(path, file);
  return TableReader(path, text, request).read();
}

Table read_table(const std::string& path, const TableRequest& request) {
  const Bytes file = map_file(path);
  if (!file.view.starts_with(gzip_mark)) return parse_table(path, file.view, request);
  FileContents contents(path);
  std::string unpacked;
  for (std::string piece; !(piece = contents.take(1 << 20)).empty();) {
    unpacked += piece;
    check_memory(path, memory_per_byte * std::ssize(unpacked));
  }
  return parse_table(path, unpacked, request);
}

}  // namespace ferry
