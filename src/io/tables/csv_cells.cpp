#include "io/tables/csv_cells.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <span>

#include "base/format.hpp"
#include "io/text.hpp"

namespace ferry {
namespace {

/// Moves the digits that `text` starts with to `plain`, and counts them.
size_t take_digits(std::string_view& text, std::string& plain) {
  const size_t count =
      std::ranges::find_if(text, [](char c) { return c < '0' || c > '9'; }) - text.begin();
  plain += text.substr(0, count);
  text.remove_prefix(count);
  return count;
}

bool take(std::string_view& text, std::string_view start) {
  if (!text.starts_with(start)) return false;
  text.remove_prefix(start.size());
  return true;
}

bool take_last(std::string_view& text, std::string_view end) {
  if (!text.ends_with(end)) return false;
  text.remove_suffix(end.size());
  return true;
}

std::string_view take_currency(std::string_view& text) {
  const std::string_view whole = text;
  for (const std::string_view sign : {"$", "US$", "R$", "€", "£", "¥", "₹"}) {
    if (!take(text, sign)) continue;
    if (!take(text, " ")) take(text, "\u00a0");
    return whole.substr(0, sign.size());
  }
  return {};
}

/// What follows the last digit, if that could be a unit.
std::string_view take_unit(std::string_view& text) {
  constexpr size_t longest_unit = 12;
  const size_t end = text.find_last_of("0123456789") + 1;
  std::string_view unit = text.substr(end);
  if (!take(unit, " ") && !take(unit, "\u00a0")) take(unit, "\u202f");
  const auto belongs = [](unsigned char c) {
    return c >= 0x80 || c == '%' || c == '$' || c == '/' ||
           ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
  };
  if (unit.size() > longest_unit || !std::ranges::all_of(unit, belongs)) return {};
  text = text.substr(0, end);
  return unit;
}

bool is_among(std::string_view text, std::span<const std::string_view> lower_words) {
  constexpr size_t longest_word = 8;
  return text.size() <= longest_word &&
         std::ranges::find(lower_words, lower_case(text)) != lower_words.end();
}

}  // namespace

std::optional<double> parse_number(std::string_view text, char decimal) {
  std::string plain;
  const bool is_negative = take(text, "-") || take(text, "\u2212");
  if (!is_negative) take(text, "+");

  const size_t leading = take_digits(text, plain);
  if (leading >= 1 && leading <= 3 && plain[0] != '0' && !text.empty()) {
    const std::string_view groupers[] = {
        decimal == '.' ? "," : ".", " ", "\u00a0", "\u202f", "'", "\u2019"};
    const auto* grouper =
        std::ranges::find_if(groupers, [&](std::string_view g) { return text.starts_with(g); });
    while (grouper != std::end(groupers) && take(text, *grouper)) {
      if (take_digits(text, plain) != 3) return std::nullopt;
    }
  }
  if (take(text, {&decimal, 1})) {
    plain += '.';
    take_digits(text, plain);
  }
  if (!text.empty() && text[0] != 'e' && text[0] != 'E') return std::nullopt;
  plain += text;

  double value = 0;
  const char* end = plain.data() + plain.size();
  const std::from_chars_result result = std::from_chars(plain.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return is_negative ? -value : value;
}

bool is_number(std::string_view text) {
  return parse_number(text, '.').has_value() || parse_number(text, ',').has_value();
}

std::optional<Amount> parse_amount(std::string_view text, char decimal) {
  if (const std::optional<double> number = parse_number(text, decimal)) return Amount{*number, {}};
  const bool is_negative = (text.ends_with(')') && take(text, "(") && take_last(text, ")")) ||
                           take(text, "-") || take(text, "\u2212") || take_last(text, "-");
  std::string_view unit = take_currency(text);
  if (unit.empty()) unit = take_unit(text);
  const std::optional<double> number = parse_number(text, decimal);
  if (!number || (is_negative && std::signbit(*number))) return std::nullopt;
  return Amount{is_negative ? -*number : *number, unit};
}

std::optional<bool> parse_boolean(std::string_view text) {
  constexpr std::string_view yes[] = {"true", "yes"}, no[] = {"false", "no"};
  if (is_among(text, yes)) return true;
  if (is_among(text, no)) return false;
  return std::nullopt;
}

bool marks_a_gap(std::string_view text) {
  constexpr std::string_view marks[] = {"",      "na",      "n/a",     "nan",    "-nan",  "<na>",
                                        "nat",   "null",    "\\n",     "?",      "#n/a",  "#ref!",
                                        "#num!", "#value!", "#div/0!", "#name?", "#null!"};
  // Nat and Nan are also names, and Na is sodium.
  return is_among(text, marks) && text != "Nat" && text != "Nan" && text != "Na";
}

bool marks_a_missing_number(std::string_view text) {
  constexpr std::string_view marks[] = {"none", "missing", "unknown", "n.a.",   "na",    "nan",
                                        ".",    "-",       "--",      "\u2013", "\u2014"};
  return marks_a_gap(text) || is_among(text, marks);
}

std::string plainest_form(std::string_view text) {
  constexpr double largest_exact = 0x1p53;
  const std::optional<double> number =
      parse_number(text, text.find('.') == std::string_view::npos ? ',' : '.');
  if (!number) take_last(text, ".");
  // Adding 0 turns -0 into 0.
  return number && std::abs(*number) < largest_exact ? fmt::format("{}", *number + 0.0)
                                                     : folded(text);
}

}  // namespace ferry
