#include "data/tables/column_names.hpp"

#include <algorithm>
#include <span>
#include <vector>

#include "io/text.hpp"

namespace ferry {
namespace {

/// In lower case, from snake_case, CamelCase or any other style.
std::vector<std::string> words_of(std::string_view name) {
  const auto is_lower = [](char c) { return c >= 'a' && c <= 'z'; };
  const auto is_upper = [](char c) { return c >= 'A' && c <= 'Z'; };
  std::vector<std::string> words(1);
  char before = 0;
  for (const char c : name) {
    const bool is_letter = is_lower(c) || is_upper(c) || c == '#' || (c & 0x80) != 0;
    if (!is_letter || (is_upper(c) && is_lower(before))) words.emplace_back();
    if (is_letter) words.back() += c;
    before = c;
  }
  std::erase(words, "");
  for (std::string& word : words) word = folded(word);
  return words;
}

bool is_among(const std::string& word, std::span<const std::string_view> list) {
  return std::ranges::find(list, word) != list.end();
}

bool has_any(const std::vector<std::string>& words, std::span<const std::string_view> list) {
  return std::ranges::any_of(words, [&](const std::string& word) { return is_among(word, list); });
}

}  // namespace

bool names_an_id(std::string_view name) {
  constexpr std::string_view anywhere[] = {"id",    "uid",    "uuid",     "guid",
                                           "rowid", "userid", "rownames", "unnamed"};
  // "number of rooms" and "price index" are quantities.
  constexpr std::string_view at_the_end[] = {"number", "no", "nr", "key", "#"};
  constexpr std::string_view alone[] = {"index", "idx", "row", "serial"};
  const std::vector<std::string> words = words_of(name);
  if (words.empty()) return false;
  // NO and no2 are gases.
  if (name == "NO" || (name.back() >= '0' && name.back() <= '9')) return has_any(words, anywhere);
  return has_any(words, anywhere) || is_among(words.back(), at_the_end) ||
         (words.size() == 1 && is_among(words[0], alone));
}

bool names_a_quantity(std::string_view name) {
  constexpr std::string_view list[] = {
      "age",   "amount",      "area",     "cnt",       "cost",  "count",   "day",    "days",
      "depth", "distance",    "duration", "height",    "hour",  "hours",   "income", "length",
      "mass",  "minutes",     "month",    "months",    "num",   "percent", "price",  "quantity",
      "qty",   "rings",       "salary",   "sales",     "score", "seconds", "size",   "speed",
      "temp",  "temperature", "time",     "timestamp", "total", "week",    "weeks",  "weight",
      "width", "year",        "years"};
  return has_any(words_of(name), list);
}

bool names_classes(std::string_view name) {
  constexpr std::string_view list[] = {"category", "class",  "cluster", "code", "group",
                                       "label",    "labels", "species", "type"};
  return has_any(words_of(name), list);
}

}  // namespace ferry
