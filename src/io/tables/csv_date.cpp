#include <algorithm>
#include <chrono>

#include "io/tables/csv_cells.hpp"
#include "io/text.hpp"

namespace ferry {
namespace {

constexpr std::string_view months[] = {"january",   "february", "march",    "april",
                                       "may",       "june",     "july",     "august",
                                       "september", "october",  "november", "december"};
constexpr std::string_view weekdays[] = {"monday", "tuesday",  "wednesday", "thursday",
                                         "friday", "saturday", "sunday"};
constexpr int minute = 60, hour = 60 * minute;

/// Reads text in lower case. Once something that is required is not there, it has failed for good.
class DateReader {
 public:
  DateReader(std::string_view text, bool day_first, int first_year)
      : rest_(text), day_first_(day_first), first_year_(first_year) {}

  std::optional<double> read() {
    if (name_among(weekdays) != 0) skip(", ");
    const std::chrono::year_month_day day = date();
    double seconds = 0;
    if (!rest_.empty()) {
      require(take("t") || skip(", "));
      seconds = time();
      seconds -= zone();
    }
    if (has_failed_ || !rest_.empty() || !day.ok()) return std::nullopt;
    return seconds + 24.0 * hour * std::chrono::sys_days(day).time_since_epoch().count();
  }

 private:
  static std::chrono::year_month_day on(int year, int month, int day) {
    return {std::chrono::year(year), std::chrono::month(month), std::chrono::day(day)};
  }

  std::chrono::year_month_day date() {
    if (const int month = name_among(months)) return after_month_name(month);
    if (digits() == 4) return from_year();
    const bool is_padded = digits() == 2;
    const int first = number(1, 2);
    const std::string_view separator = rest_.substr(0, 1);
    require(skip("/-. "));
    if (const int month = name_among(months)) {
      require(skip("/-., "));
      return on(year(), month, first);
    }
    const bool are_padded = is_padded && digits() == 2;
    const int second = number(1, 2);
    require(separator != " " && take(separator));
    // 1.2.10 is more likely a version, and 24-01-02 could have its year at either end.
    require(digits() == 4 || separator == "/" || (separator == "." && are_padded));
    return day_first_ || separator == "." ? on(year(), second, first) : on(year(), first, second);
  }

  /// Jan 31, 2024 or Jan 2024
  std::chrono::year_month_day after_month_name(int month) {
    require(skip("-. "));
    if (digits() == 4) return on(year(), month, 1);
    const int day = number(1, 2);
    require(skip("-, "));
    return on(year(), month, day);
  }

  /// 2024-01-31 or 2024-01
  std::chrono::year_month_day from_year() {
    const int year = number(4, 4);
    const std::string_view separator = rest_.substr(0, 1);
    require(take("-") || take("/") || take("."));
    if (separator == "-" && rest_.size() == 2) return on(year, number(2, 2), 1);
    int month = name_among(months);
    if (month == 0) month = number(1, 2);
    require(take(separator));
    return on(year, month, number(1, 2));
  }

  int year() {
    if (digits() == 4) return number(4, 4);
    return first_year_ + ((number(2, 2) - first_year_) % 100 + 100) % 100;
  }

  double time() {
    int hours = number(1, 2);
    require(take(":"));
    const int minutes = number(2, 2);
    double seconds = take(":") ? number(2, 2) : 0;
    if (take(".") || take(",")) {
      require(digits() > 0);
      for (double place = 0.1; digits() > 0; place /= 10) seconds += place * number(1, 1);
    }
    skip(" ");
    if (const bool is_late = take("pm"); is_late || take("am")) {
      require(hours >= 1 && hours <= 12);
      hours = hours % 12 + (is_late ? 12 : 0);
    }
    const double total = hours * hour + minutes * minute + seconds;
    require(minutes < 60 && seconds < 61 && (hours < 24 || total == 24 * hour));
    return total;
  }

  /// The seconds by which it is ahead of UTC.
  int zone() {
    skip(" ");
    if (!take("z") && !take("utc")) take("gmt");
    const bool is_behind = take("-");
    if (!is_behind && !take("+")) return 0;
    const int hours = number(2, 2);
    const int minutes = take(":") || !rest_.empty() ? number(2, 2) : 0;
    require(hours < 24 && minutes < 60);
    return (is_behind ? -1 : 1) * (hours * hour + minutes * minute);
  }

  /// From 1, for a name or at least its first three letters; 0 if none is next.
  template <size_t count>
  int name_among(const std::string_view (&names)[count]) {
    const std::string_view word =
        rest_.substr(0, rest_.find_first_not_of("abcdefghijklmnopqrstuvwxyz"));
    for (size_t i = 0; i < count && word.size() >= 3; ++i) {
      if (names[i].starts_with(word) && take(word)) return static_cast<int>(i) + 1;
    }
    return 0;
  }

  size_t digits() const { return std::min(rest_.find_first_not_of("0123456789"), rest_.size()); }

  int number(size_t fewest, size_t most) {
    const size_t count = std::min(digits(), most);
    require(count >= fewest);
    int value = 0;
    for (const char digit : rest_.substr(0, count)) value = 10 * value + (digit - '0');
    rest_.remove_prefix(count);
    return value;
  }

  bool take(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  /// Takes one of the characters, and any spaces after it.
  bool skip(std::string_view characters) {
    if (rest_.find_first_of(characters) != 0) return false;
    rest_.remove_prefix(std::min(rest_.find_first_not_of(' ', 1), rest_.size()));
    return true;
  }

  void require(bool holds) { has_failed_ = has_failed_ || !holds; }

  std::string_view rest_;
  bool day_first_;
  int first_year_;
  bool has_failed_ = false;
};

}  // namespace

std::optional<double> parse_date(std::string_view text, bool day_first, int first_year) {
  constexpr size_t shortest = 6, longest = 64;
  if (text.size() < shortest || text.size() > longest) return std::nullopt;
  // Folding also turns the narrow space before AM into an ordinary one.
  return DateReader(folded(text), day_first, first_year).read();
}

}  // namespace ferry
