#include "hub/names.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "base/printable.hpp"

namespace ferry::hub {
namespace {

bool has(std::string_view text, char c) { return text.find(c) != std::string_view::npos; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_word_character(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

/// It starts with a word's character, and has only those and the `others`.
bool is_word(std::string_view text, std::string_view others, size_t longest) {
  return !text.empty() && text.size() <= longest && is_word_character(text.front()) &&
         std::ranges::all_of(text, [&](char c) { return is_word_character(c) || has(others, c); });
}

std::vector<std::string_view> parts_of(std::string_view path) {
  std::vector<std::string_view> parts;
  for (size_t start = 0, end = 0; end != std::string_view::npos; start = end + 1) {
    end = path.find('/', start);
    parts.push_back(path.substr(start, end - start));
  }
  return parts;
}

}  // namespace

bool is_model_name(std::string_view name) {
  const std::vector<std::string_view> parts = parts_of(name);
  // Two hyphens stand for the slash in the cache, where two names must not share a folder.
  return parts.size() <= 2 && std::ranges::all_of(parts, [](std::string_view part) {
           return is_word(part, "-.", 96) && is_word_character(part.back()) &&
                  part.find("--") == part.npos && part.find("..") == part.npos;
         });
}

bool is_inner_path(std::string_view path) {
  const auto is_odd = [](unsigned char c) { return c < ' ' || c == 0x7f || c == '\\'; };
  return std::ranges::none_of(path, is_odd) &&
         std::ranges::none_of(parts_of(path), [](std::string_view part) {
           return part.empty() || part == "." || part == "..";
         });
}

bool is_hexadecimal(std::string_view text, size_t digits) {
  return text.size() == digits &&
         std::ranges::all_of(text, [](char c) { return is_digit(c) || (c >= 'a' && c <= 'f'); });
}

bool is_blob_name(std::string_view etag) {
  return is_word(etag, "-.:+=", 200) && !etag.ends_with(".incomplete");
}

std::string escaped(std::string_view text, std::string_view kept) {
  std::string result;
  for (const char c : text) {
    const bool is_plain = is_word_character(c) || has("-.~", c) || has(kept, c);
    result += is_plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return result;
}

std::string shown(std::string_view text) {
  constexpr size_t longest = 300;
  return fmt::format("\"{}{}\"", core::printable(text.substr(0, longest)),
                     text.size() > longest ? "..." : "");
}

}  // namespace ferry::hub
