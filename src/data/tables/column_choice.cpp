#include "data/tables/column_choice.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <unordered_map>

#include "data/tables/column_names.hpp"
#include "data/tables/features.hpp"
#include "io/tables/csv_cells.hpp"
#include "io/text.hpp"

namespace ferry {
namespace {

/// Each is a row of the first layer's weights. Rarer ones count as unseen.
constexpr size_t most_categories = 10'000;

/// In fewer rows, a real input may well go up in each.
constexpr int64_t fewest_numbered = 50;

/// How often each text occurs.
using Counts = std::unordered_map<std::string, int64_t>;

int64_t total_of(const Counts& counts) {
  int64_t total = 0;
  for (const auto& [text, count] : counts) total += count;
  return total;
}

bool are_mostly_unique(const Counts& counts) {
  const auto is_unique = [](const auto& entry) { return entry.second == 1; };
  return 2 * std::ranges::count_if(counts, is_unique) > total_of(counts);
}

size_t count_different(std::vector<double> values) {
  std::ranges::sort(values);
  return std::unique(values.begin(), values.end()) - values.begin();
}

/// Takes out rare spellings of a common word, such as "bath" among "Bath", which are then read as
/// that word. In short codes, such as the genotypes AA and aa, letter case has a meaning.
void drop_slips(Counts& counts) {
  constexpr size_t longest_code = 3;
  constexpr int64_t rarer = 5;
  Counts commonest;
  for (const auto& [text, count] : counts) {
    int64_t& most = commonest[plainest_form(text)];
    most = std::max(most, count);
  }
  std::erase_if(counts, [&](const auto& entry) {
    return entry.first.size() > longest_code && !is_number(entry.first) &&
           rarer * entry.second <= commonest.at(plainest_form(entry.first));
  });
}

/// How well a column's cells fit one kind.
struct Trial {
  std::vector<double> values;
  Counts misfits;
  bool has_gaps = false;

  /// Are the cells of that kind, so that any misfits are mistakes?
  bool succeeds() const {
    if (values.empty() || misfits.empty()) return !values.empty();
    constexpr size_t most_steps = 20, few_words = 3, many_words = 10;
    const size_t different = count_different(values);
    const int64_t fitting = std::ssize(values), others = total_of(misfits);
    // However often "not measured" occurs, the measurements beside it are no categories.
    if (misfits.size() <= few_words && different > most_steps) return true;
    if (fitting <= others) return false;
    if (!std::ranges::all_of(values, is_whole)) return true;
    // The steps of a scale, as in 0, 1, 2, 3+.
    if (different <= most_steps && !are_mostly_unique(misfits) && 20 * others >= fitting)
      return false;
    // Codes, of which some have letters.
    return misfits.size() <= many_words || 10 * others <= fitting;
  }
};

class Chooser {
 public:
  Chooser(const TextColumn& column, const Indices& training, const ColumnHints& hints)
      : column_(column), training_(training), hints_(hints) {}

  ColumnChoice choose() const {
    if (std::optional<ColumnChoice> choice = as_numbers()) return *choice;
    if (const Trial trial = attempt(parse_boolean); !trial.values.empty() && trial.misfits.empty())
      return {{.kind = ColumnKind::boolean, .marks_missing = trial.has_gaps}};
    if (std::optional<ColumnChoice> choice = as_dates()) return *choice;
    return as_text();
  }

 private:
  template <class Parse>
  Trial attempt(const Parse& parse) const {
    Trial trial;
    for (const int64_t row : training_) {
      if (const auto value = parse(column_[row])) {
        trial.values.push_back(*value);
      } else if (marks_a_missing_number(column_[row])) {
        trial.has_gaps = true;
      } else {
        ++trial.misfits[std::string(column_[row])];
      }
    }
    return trial;
  }

  std::optional<ColumnChoice> as_numbers() const {
    const std::string unit = usual_unit(column_, training_, hints_.decimal);
    const Trial trial = attempt([&](std::string_view cell) -> std::optional<double> {
      // A number with the other decimal mark is a mistake, and no reason to see text here.
      std::optional<Amount> amount = parse_amount(cell, hints_.decimal);
      if (!amount) amount = parse_amount(cell, hints_.decimal == '.' ? ',' : '.');
      if (!amount || !fits_unit(amount->value, amount->unit, unit)) return std::nullopt;
      return amount->value;
    });
    if (!trial.succeeds() || are_names(trial.values, unit)) return std::nullopt;
    if (!hints_.is_kept && unit.empty() && are_ids(trial.values))
      return ColumnChoice{.left_out = "it holds ids"};
    return ColumnChoice{{.marks_missing = trial.has_gaps, .unit = unit}};
  }

  /// As 2WD and 4WD are, beside which FWD may turn up.
  static bool are_names(const std::vector<double>& values, const std::string& unit) {
    constexpr size_t most_names = 5;
    const bool is_word =
        !unit.empty() && (unit.back() | 0x20) >= 'a' && (unit.back() | 0x20) <= 'z';
    return is_word && std::ranges::all_of(values, is_whole) &&
           count_different(values) <= most_names;
  }

  bool are_ids(const std::vector<double>& values) const {
    const std::string& name = column_.name();
    if (!std::ranges::all_of(values, is_whole)) return false;
    if (names_an_id(name)) {
      // A subject may have a few rows. An id with many, as a shop's has, is a category.
      constexpr size_t few = 10, most_codes = 20;
      const size_t different = count_different(values);
      return different > most_codes ? few * different >= values.size()
                                    : different > 1 && 10 * different > 9 * values.size();
    }
    // Years, and a curve's x, also go up by one in each row.
    if (name == "x" || name == "t" || names_a_quantity(name)) return false;
    // However they were spaced, such numbers would give the class away.
    if (hints_.is_sorted_by_class && std::ssize(values) >= fewest_numbered &&
        (std::ranges::adjacent_find(values, std::greater_equal()) == values.end() ||
         std::ranges::adjacent_find(values, std::less_equal()) == values.end())) {
      return true;
    }
    return number_the_rows(values, column_.size()) &&
           (!hints_.is_regression || std::ranges::max(values) <= 1.25 * column_.size());
  }

  std::optional<ColumnChoice> as_dates() const {
    const Trial trial = attempt([](std::string_view cell) {
      const std::optional<double> seconds = parse_date(cell, true);
      return seconds ? seconds : parse_date(cell, false);
    });
    if (!trial.succeeds()) return std::nullopt;
    const auto is_midnight = [](double seconds) { return is_whole(seconds / seconds_per_day); };
    return ColumnChoice{{.kind = ColumnKind::date,
                         .marks_missing = trial.has_gaps,
                         .has_time = !std::ranges::all_of(trial.values, is_midnight)}};
  }

  ColumnChoice as_text() const {
    constexpr int64_t fewest_ids = 8;
    Counts counts;
    for (const int64_t row : training_) ++counts[composed(column_[row])];
    // A file that leaves its gaps empty means something by NA, such as North America.
    const bool has_empty = counts.contains("");
    const auto is_gap = [&](const auto& entry) {
      return marks_a_gap(entry.first) && !(has_empty && entry.first == "NA");
    };
    const bool has_gaps = std::erase_if(counts, is_gap) > 0;
    drop_slips(counts);
    if (counts.empty()) return {.left_out = "it has no values"};
    if (!hints_.is_kept) {
      if (total_of(counts) >= fewest_ids && are_mostly_unique(counts))
        return {.left_out = "it holds ids or free text"};
      if (counts.size() == 1 && !has_gaps) return {.left_out = "it has only one value"};
    }
    return {
        {.kind = ColumnKind::category, .marks_missing = has_gaps, .categories = commonest(counts)}};
  }

  /// In the order of their bytes.
  static std::vector<std::string> commonest(const Counts& counts) {
    std::vector<std::pair<int64_t, std::string>> ranked;
    ranked.reserve(counts.size());
    for (const auto& [text, count] : counts) ranked.emplace_back(-count, text);
    std::ranges::sort(ranked);
    ranked.resize(std::min(ranked.size(), most_categories));
    std::vector<std::string> texts;
    texts.reserve(ranked.size());
    for (auto& [rank, text] : ranked) texts.push_back(std::move(text));
    std::ranges::sort(texts);
    return texts;
  }

  const TextColumn& column_;
  const Indices& training_;
  ColumnHints hints_;
};

}  // namespace

ColumnChoice choose_encoding(const TextColumn& column, const Indices& training,
                             const ColumnHints& hints) {
  return Chooser(column, training, hints).choose();
}

bool fits_unit(double value, std::string_view found, std::string_view unit) {
  if (found == unit) return true;
  // Beside 12% or 5k, a bare number is on another scale.
  constexpr std::string_view factors[] = {"%", "‰", "k", "m", "b", "bn", "mio", "million"};
  return found.empty() &&
         (value == 0 || std::ranges::find(factors, lower_case(unit)) == std::end(factors));
}

std::string usual_unit(const TextColumn& column, const Indices& rows, char decimal) {
  constexpr int64_t most_inspected = 1000;
  std::map<std::string_view, int64_t> counts;
  int64_t inspected = 0;
  for (const int64_t row : rows) {
    const std::optional<Amount> amount = parse_amount(column[row], decimal);
    // Zero is often written without its unit.
    if (!amount || (amount->value == 0 && amount->unit.empty())) continue;
    ++counts[amount->unit];
    if (++inspected == most_inspected) break;
  }
  const auto usual = std::ranges::max_element(counts, {}, [](const auto& e) { return e.second; });
  return usual == counts.end() ? "" : std::string(usual->first);
}

bool number_the_rows(std::vector<double> values, int64_t rows) {
  if (rows < fewest_numbered || 2 * std::ssize(values) < rows) return false;
  const auto [least, most] = std::ranges::minmax(values);
  const size_t count = values.size();
  // Some rows may have been deleted since they were numbered.
  return most - least < 1.25 * rows && std::ranges::all_of(values, is_whole) &&
         count_different(std::move(values)) == count;
}

}  // namespace ferry
