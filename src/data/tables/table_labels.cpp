#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "base/format.hpp"
#include "data/inputs/targets.hpp"
#include "data/tables/column_choice.hpp"
#include "io/tables/csv_cells.hpp"
#include "platform/environment.hpp"

namespace ferry {
namespace {

/// Does the cell say more than its number, as 007, 1.10 and a long id do, and 3.0 does not?
bool is_code(const std::string& cell, double number) {
  const bool is_padded = cell.size() > 1 && cell[0] == '0' && cell[1] >= '0' && cell[1] <= '9';
  const bool has_spare_zero =
      !is_whole(number) && cell.ends_with('0') && cell.find_first_of("eE") == std::string::npos;
  return is_padded || has_spare_zero || std::abs(number) >= largest_exact;
}

/// Nothing, unless one of the cells is a code.
std::vector<std::string> spellings_of(std::vector<std::string> cells,
                                      const std::vector<double>& numbers) {
  if (std::ranges::equal(cells, numbers, std::not_fn(is_code))) return {};
  for (size_t i = 0; i < cells.size(); ++i) {
    if (!is_code(cells[i], numbers[i])) cells[i] = number_name(numbers[i]);
  }
  return cells;
}

/// Do equal labels mostly follow each other, far beyond chance?
bool come_in_blocks(const std::vector<std::string>& labels) {
  constexpr size_t most_for_a_label = 3;
  std::set<std::string_view> different;
  size_t blocks = 0;
  for (size_t i = 0; i < labels.size(); ++i) {
    if (i > 0 && labels[i] == labels[i - 1]) continue;
    different.insert(labels[i]);
    ++blocks;
  }
  return different.size() > 1 && blocks <= most_for_a_label * different.size();
}

/// A spreadsheet saves True as TRUE. A label takes the spelling of the one class that it differs
/// from only in such a way, unless the file has that spelling too.
std::vector<std::string> spelt_as(const std::vector<std::string>& classes,
                                  std::vector<std::string> labels) {
  if (classes.empty()) return labels;
  std::map<std::string, std::string> spellings;
  for (const std::string& label : labels) spellings.try_emplace(label, label);
  std::multimap<std::string, std::string> by_form;
  for (const std::string& name : classes) by_form.emplace(plainest_form(name), name);
  for (auto& [label, spelling] : spellings) {
    const std::string form = plainest_form(label);
    if (by_form.count(form) == 1 && !spellings.contains(by_form.find(form)->second))
      spelling = by_form.find(form)->second;
  }
  for (std::string& label : labels) label = spellings.at(label);
  return labels;
}

class LabelReader {
 public:
  LabelReader(const Table& table, const TextColumn& column, std::optional<TaskKind> task,
              const std::vector<std::string>& classes)
      : column_(column),
        decimal_(table.decimal_or_point()),
        task_(task),
        classes_(classes.begin(), classes.end()) {
    if (task != TaskKind::classification) unit_ = unit_of_quantities();
    are_numbers_ = task == TaskKind::regression || !unit_.empty() || holds_numbers();
    has_codes_ = has_two_letter_codes();
  }

  bool are_numbers() const { return are_numbers_; }
  bool has_unit() const { return !unit_.empty(); }

  std::optional<double> number(std::string_view cell) const {
    if (task_ == TaskKind::classification) return parse_number(cell, decimal_);
    const std::optional<Amount> amount = parse_amount(cell, decimal_);
    if (!amount || !fits_unit(amount->value, amount->unit, unit_)) return std::nullopt;
    return amount->value;
  }

  bool is_missing(std::string_view cell) const {
    if (are_numbers_) return is_missing_number(cell);
    if (!marks_a_gap(cell) || classes_.contains(cell)) return false;
    const bool is_vouched_for = task_ == TaskKind::classification && classes_.empty();
    return cell.empty() || !(is_vouched_for || (has_codes_ && cell == "NA"));
  }

 private:
  bool is_missing_number(std::string_view cell) const {
    if (task_ != TaskKind::classification) return marks_a_missing_number(cell);
    return marks_a_gap(cell) && !classes_.contains(cell);
  }

  /// Among numbers, a word is more likely a mistake than a class.
  bool holds_numbers() const {
    int64_t numbers = 0, words = 0;
    for (int64_t row = 0; row < column_.size(); ++row) {
      if (!is_missing_number(column_[row])) ++(is_number(column_[row]) ? numbers : words);
    }
    return numbers > words && (words == 0 || task_ != TaskKind::classification);
  }

  /// Empty unless most are amounts, as "$5" and "1.5 kg" are, and "1st" and "18-25" are not.
  std::string unit_of_quantities() const {
    constexpr std::string_view signs[] = {"$", "US$", "R$", "€", "£", "¥", "₹", "%"};
    std::string unit = usual_unit(column_, all_rows(column_.size()), decimal_);
    if (unit.empty() || task_ == TaskKind::regression) return unit;
    std::vector<double> amounts;
    size_t values = 0;
    for (int64_t row = 0; row < column_.size(); ++row) {
      if (!is_missing_number(column_[row])) ++values;
      if (const auto amount = parse_amount(column_[row], decimal_))
        amounts.push_back(amount->value);
    }
    const bool are_quantities = std::ranges::find(signs, unit) != std::end(signs) ||
                                !std::ranges::all_of(amounts, is_whole) || are_scattered(amounts);
    return 2 * amounts.size() > values && are_quantities ? unit : "";
  }

  /// Beside EU and AS, NA is a continent.
  bool has_two_letter_codes() const {
    for (int64_t row = 0; row < column_.size(); ++row) {
      const std::string_view cell = column_[row];
      const auto is_capital = [](char c) { return c >= 'A' && c <= 'Z'; };
      if (!cell.empty() && (cell.size() != 2 || !std::ranges::all_of(cell, is_capital)))
        return false;
    }
    return true;
  }

  const TextColumn& column_;
  char decimal_;
  std::optional<TaskKind> task_;
  std::set<std::string_view> classes_;
  std::string unit_;
  bool are_numbers_ = false, has_codes_ = false;
};

}  // namespace

Labels table_labels(Table& table, std::optional<TaskKind> task,
                    const std::vector<std::string>& classes) {
  const TextColumn column = std::exchange(table.label, {}).value();
  const std::string title = "column " + excerpt(column.name());
  const LabelReader reader(table, column, task, classes);
  Labels labels = {.source = fmt::format("{}, {}", table.path, title),
                   .column = column.name(),
                   .has_unit = reader.has_unit()};
  std::vector<std::string> cells;
  Indices labelled, unlabelled_lines;
  for (int64_t row = 0; row < column.size(); ++row) {
    const std::string_view cell = column[row];
    if (reader.is_missing(cell)) {
      unlabelled_lines.push_back(table.lines[row]);
      continue;
    }
    labelled.push_back(row);
    cells.emplace_back(cell);
    if (!reader.are_numbers()) continue;
    const std::optional<double> number = reader.number(cell);
    labels.numbers.push_back(number.value_or(0));
    if (number) continue;
    table.faults.add(table.lines[row], title,
                     fmt::format("expected a number in {}, found {}.", title, excerpt(cell)),
                     is_number(cell) && !reader.has_unit()
                         ? fmt::format("The decimal mark is '{}'.", table.decimal_or_point())
                         : "Correct it, or use --task classification if it names a class.");
  }
  if (labelled.empty()) {
    table.faults.raise();
    throw FileError(labels.source + " holds no labels.");
  }
  if (!unlabelled_lines.empty()) {
    core::warn_once(fmt::format("{} has no label in {} of {} rows, which are left out: {}.",
                                labels.source, unlabelled_lines.size(), column.size(),
                                line_list(unlabelled_lines, 10)));
    table.keep(labelled);
  }
  table.is_sorted_by_label = come_in_blocks(cells);
  if (!reader.are_numbers()) {
    labels.names = spelt_as(classes, std::move(cells));
  } else if (task != TaskKind::regression) {
    labels.spellings = spellings_of(std::move(cells), labels.numbers);
  }
  return labels;
}

}  // namespace ferry
