#pragma once

// What the text of one cell may stand for.

#include <optional>
#include <string>
#include <string_view>

namespace ferry {

/// A finite number as people write it, with `decimal` ('.' or ',') before its fraction. Its
/// thousands may be grouped by the other mark, a space or an apostrophe.
std::optional<double> parse_number(std::string_view text, char decimal);
/// With either decimal mark.
bool is_number(std::string_view text);

struct Amount {
  double value;
  std::string_view unit;  ///< A part of the text. Empty if it has none.
};

/// A number that may have a unit, as $5, 12% and 1.5 kg do, or be negative as (5) and 5- are.
std::optional<Amount> parse_amount(std::string_view text, char decimal);

/// True, false, yes or no, in any letter case.
std::optional<bool> parse_boolean(std::string_view text);

/// Seconds since 1970 in UTC, for a date and perhaps a time. One without a zone is taken as UTC.
/// `day_first` decides how 01/02/2024 and 01-02-2024 are read. A year of two digits is among the
/// hundred from `first_year`, by default as in POSIX.
std::optional<double> parse_date(std::string_view text, bool day_first, int first_year = 1969);

/// Is it empty, or what a program writes where it has no value, such as NA, null or #DIV/0!?
bool marks_a_gap(std::string_view text);
/// The same among numbers or dates, where None or a dash cannot be a name.
bool marks_a_missing_number(std::string_view text);

/// The same for texts that may well mean one thing: "Cat." and "cat", or 1.5 and 1.50.
std::string plainest_form(std::string_view text);

}  // namespace ferry
