#include "text.hpp"

#include <fmt/format.h>

#include <charconv>
#include <cmath>

namespace ferry::cli::bench {
namespace {

template <class T>
bool parse(const std::string& text, T& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

}  // namespace

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces(1);
  for (const char letter : text) {
    letter == separator ? void(pieces.emplace_back()) : pieces.back().push_back(letter);
  }
  return pieces;
}

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  return text;
}

int64_t whole_number(const std::string& text) {
  int64_t value = 0;
  if (parse(text, value) && value >= 0) return value;
  throw UsageError(fmt::format("expected a whole number from 0, found '{}'", text));
}

double real_number(const std::string& text) {
  double value = 0;
  if (parse(text, value) && !std::isnan(value)) return value;
  throw UsageError(fmt::format("expected a number, found '{}'", text));
}

}  // namespace ferry::cli::bench
