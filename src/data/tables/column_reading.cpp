#include "data/tables/column_reading.hpp"

#include <chrono>
#include <cmath>
#include <set>
#include <unordered_map>

#include "base/format.hpp"
#include "data/tables/column_choice.hpp"
#include "data/tables/features.hpp"
#include "io/tables/csv_cells.hpp"
#include "io/text.hpp"

namespace ferry {
namespace {

class ColumnReader {
 public:
  ColumnReader(const Table& table, const TextColumn& column, const ColumnEncoding& encoding,
               Faults& faults)
      : table_(table), column_(column), encoding_(encoding), faults_(faults) {
    day_first_ = encoding.day_first;
    if (encoding.kind == ColumnKind::date && !day_first_) day_first_ = shows_day_first(column);
    for (size_t i = 0; i < encoding.categories.size(); ++i) {
      exact_.emplace(encoding.categories[i], i);
      const auto [alike, is_new] = alike_.emplace(plainest_form(encoding.categories[i]), i);
      if (!is_new) alike->second = unseen_category;
    }
  }

  ColumnValues read(bool fills_gaps) {
    for (int64_t row = 0; row < column_.size(); ++row) {
      cell_ = column_[row];
      line_ = table_.lines[row];
      const std::optional<double> value = value_of_cell();
      read_.values.push_back(value.value_or(NAN));
      if (value || encoding_.marks_missing) continue;
      read_.unmarked.push_back(line_);
      if (!fills_gaps) refuse("a number", "The model has no value to fill a gap with.");
    }
    return std::move(read_);
  }

 private:
  /// Nothing for a gap.
  std::optional<double> value_of_cell() {
    switch (encoding_.kind) {
      case ColumnKind::number: return number();
      case ColumnKind::boolean: return boolean();
      case ColumnKind::category: return category();
      case ColumnKind::date: break;
    }
    return date();
  }

  std::optional<double> number() {
    const char decimal = table_.decimal_or_point();
    const std::optional<Amount> amount = parse_amount(cell_, decimal);
    if (amount && fits_unit(amount->value, amount->unit, encoding_.unit)) return amount->value;
    if (marks_a_missing_number(cell_)) return std::nullopt;
    const std::string expected =
        encoding_.unit.empty() ? "a number" : "a number of " + excerpt(encoding_.unit);
    if (amount || !is_number(cell_)) return refuse(expected, usual_advice);
    return refuse(expected, fmt::format("The decimal mark is '{}'.", decimal));
  }

  std::optional<double> boolean() {
    if (const std::optional<bool> truth = parse_boolean(cell_)) return *truth ? 1 : 0;
    if (marks_a_missing_number(cell_)) return std::nullopt;
    const std::string form = plainest_form(cell_);
    if (form == "1" || form == "t" || form == "y") return 1;
    if (form == "0" || form == "f" || form == "n") return 0;
    read_.unseen.push_back(line_);
    return NAN;
  }

  std::optional<double> category() {
    if (const auto exact = exact_.find(composed(cell_)); exact != exact_.end())
      return exact->second;
    if (marks_a_gap(cell_)) return std::nullopt;
    const auto alike = alike_.find(plainest_form(cell_));
    const double index = alike == alike_.end() ? unseen_category : alike->second;
    if (index == unseen_category) read_.unseen.push_back(line_);
    return index;
  }

  std::optional<double> date() {
    const auto read_with = [&](bool day_first) {
      return parse_date(cell_, day_first, encoding_.first_year);
    };
    const std::optional<double> seconds = read_with(day_first_.value_or(true));
    if (!seconds && marks_a_missing_number(cell_)) return std::nullopt;
    if (!seconds) {
      const bool fits_other = read_with(!day_first_.value_or(true)).has_value();
      if (!fits_other) return refuse("a date", usual_advice);
      return refuse(
          day_first_ == true ? "a date with the day first" : "a date with the month first",
          "Write the dates as 2024-01-31.");
    }
    if (day_first_ || seconds == read_with(false)) return seconds;
    return refuse("a date that shows which number is the day",
                  "Write the dates as 2024-01-31, or train with --dates day-first or month-first.");
  }

  double refuse(const std::string& expected, const std::string& advice) {
    const std::string column = "column " + excerpt(column_.name());
    faults_.add(line_, column,
                fmt::format("expected {} in {}, found {}.", expected, column, excerpt(cell_)),
                advice);
    return NAN;
  }

  static constexpr const char* usual_advice =
      "Correct it, empty the cell if the value is missing, or train with --ignore for the column.";

  const Table& table_;
  const TextColumn& column_;
  const ColumnEncoding& encoding_;
  Faults& faults_;
  std::optional<bool> day_first_;
  std::unordered_map<std::string, double> exact_, alike_;
  ColumnValues read_;
  std::string_view cell_;
  int64_t line_ = 0;
};

int year_of(double seconds) {
  using namespace std::chrono;
  const sys_days day(days(std::llround(std::floor(seconds / seconds_per_day))));
  return static_cast<int>(year_month_day(day).year());
}

}  // namespace

ColumnValues read_column(const Table& table, const TextColumn& column,
                         const ColumnEncoding& encoding, bool fills_gaps, Faults& faults) {
  return ColumnReader(table, column, encoding, faults).read(fills_gaps);
}

int first_year_of(const TextColumn& column, const Indices& rows, bool day_first) {
  constexpr int usual = 1969, century = 100;
  std::set<int> whole, shortened;
  for (const int64_t row : rows) {
    const std::optional<double> seconds = parse_date(column[row], day_first, usual);
    if (!seconds) continue;
    const bool is_whole = seconds == parse_date(column[row], day_first, usual - century);
    (is_whole ? whole : shortened).insert(year_of(*seconds));
  }
  if (whole.empty() && shortened.empty()) return usual;
  const auto ends_from = [&](int first) {
    std::set<int> years;
    if (!whole.empty()) years = {*whole.begin(), *whole.rbegin()};
    for (const int year : shortened) years.insert(year < first + century ? year : year - century);
    return std::pair(*years.begin(), *years.rbegin());
  };
  const auto gap_at = [&](int first) {
    const auto [earliest, latest] = ends_from(first);
    return century - (latest - earliest);
  };
  int widest = usual;
  for (int first = usual; first > usual - century; --first) {
    if (gap_at(first) > gap_at(widest)) widest = first;
  }
  // The usual start stands unless it cuts through the dates. A few of 1970 are no reason to move
  // it.
  const auto [earliest, latest] = ends_from(2 * gap_at(usual) < gap_at(widest) ? widest : usual);
  // A stray date, such as 9999-12-31 for "never", is no guide.
  return latest - earliest < century ? (earliest + latest) / 2 - century / 2 + 1 : usual;
}

std::optional<bool> shows_day_first(const TextColumn& column) {
  for (int64_t row = 0; row < column.size(); ++row) {
    const bool fits_day_first = parse_date(column[row], true).has_value();
    if (fits_day_first != parse_date(column[row], false).has_value()) return fits_day_first;
  }
  return std::nullopt;
}

}  // namespace ferry
