#include "text/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <vector>

namespace ferry::text {
namespace {

struct Unit {
  utf8proc_int32_t code;
  uint8_t combining_class;
  bool is_marked;
};

/// The one character that the two make, or 0.
utf8proc_int32_t composition_of(utf8proc_int32_t first, utf8proc_int32_t second) {
  // Nothing before the combining marks composes. utf8proc 2.8 takes U+11A7, which is a vowel, for
  // Hangul's absent final consonant, and would swallow it.
  if (second < 0x300 || second == 0x11a7) return 0;
  utf8proc_int32_t pair[] = {first, second};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  return utf8proc_normalize_utf32(pair, 2, options) == 1 ? pair[0] : 0;
}

/// Writes out a starter and the combining marks that follow it, once no more can join them.
class Segment {
 public:
  Segment(bool composes, MarkedText& result) : composes_(composes), result_(result) {}

  void add(Unit unit) {
    if (unit.combining_class == 0) {
      settle();
      if (composes_ && units_.size() == 1 && joins_starter(unit)) return;
      write();
    }
    units_.push_back(unit);
  }

  void finish() {
    settle();
    write();
  }

 private:
  bool joins_starter(const Unit& unit) {
    Unit& starter = units_.front();
    const auto both = starter.combining_class == 0 ? composition_of(starter.code, unit.code) : 0;
    if (both != 0) starter = {both, 0, starter.is_marked || unit.is_marked};
    return both != 0;
  }

  void settle() {
    if (units_.size() < 2) return;
    // utf8proc's own ordering is a bubble sort, which is quadratic in a run of marks.
    std::ranges::stable_sort(units_, {}, &Unit::combining_class);
    if (!composes_) return;
    size_t kept = 1;
    for (size_t i = 1; i < units_.size(); ++i) {
      const bool is_blocked = units_[kept - 1].combining_class == units_[i].combining_class;
      if (is_blocked || !joins_starter(units_[i])) units_[kept++] = units_[i];
    }
    units_.resize(kept);
  }

  void write() {
    for (const Unit& unit : units_)
      result_.append(static_cast<char32_t>(unit.code), unit.is_marked);
    units_.clear();
  }

  bool composes_;
  MarkedText& result_;
  std::vector<Unit> units_;
};

}  // namespace

bool is_space(char32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  return code == 0x85 || category_of(code)[0] == 'Z';
}

std::string_view category_of(char32_t code) { return {utf8proc_category_string(code), 2}; }

bool is_word_character(char32_t code) {
  const std::string_view category = category_of(code);
  const bool is_joiner = code == 0x200c || code == 0x200d;
  // These symbols, which are letters in circles and squares, have the property Alphabetic.
  const bool is_enclosed = (code >= 0x24b6 && code <= 0x24e9) ||
                           (code >= 0x1f130 && code <= 0x1f189 && (code - 0x1f130) % 32 < 26);
  return category[0] == 'L' || category[0] == 'M' || category == "Nd" || category == "Nl" ||
         category == "Pc" || is_joiner || is_enclosed;
}

void append_lower(MarkedText& text, char32_t code, bool is_marked) {
  if (code == U'İ') return text.append("i\u0307", is_marked);
  text.append(static_cast<char32_t>(utf8proc_tolower(code)), is_marked);
}

void append_upper(MarkedText& text, char32_t code, bool is_marked) {
  if (code == U'ß') return text.append("SS", is_marked);
  text.append(static_cast<char32_t>(utf8proc_toupper(code)), is_marked);
}

MarkedText in_normal_form(const MarkedText& text, NormalForm form) {
  if (std::ranges::all_of(text.view(), [](unsigned char c) { return c < 0x80; })) return text;
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE |
                                                      (form.is_compatible ? UTF8PROC_COMPAT : 0));
  MarkedText result;
  Segment segment(form.is_composed, result);
  text.each_character([&](char32_t code, bool is_marked) {
    utf8proc_int32_t parts[18];  // U+FDFA has the longest decomposition.
    int boundary = 0;
    const auto count = utf8proc_decompose_char(code, parts, std::ssize(parts), options, &boundary);
    for (int i = 0; i < std::min(count, std::ssize(parts)); ++i) {
      const auto combining_class = utf8proc_get_property(parts[i])->combining_class;
      segment.add({parts[i], static_cast<uint8_t>(combining_class), is_marked});
    }
  });
  segment.finish();
  return result;
}

}  // namespace ferry::text
