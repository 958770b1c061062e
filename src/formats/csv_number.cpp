#include <algorithm>
#include <charconv>

#include "formats/csv_table.hpp"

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

}  // namespace ferry
