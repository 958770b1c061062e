#include "text/tokenizer/stages/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/format.h>
#include <pcre2.h>

#include <algorithm>

#include "platform/limits/memory.hpp"
#include "text/utf8.hpp"

namespace ferry::text {
namespace {

template <auto free>
struct Freeing {
  void operator()(auto* object) const { free(object); }
};

std::string message_of(int code) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(code, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

/// Oniguruma's expression in PCRE2's syntax. What the two would read differently is spelled out, or
/// else refused.
std::string translated(std::string_view expression, const Settings& place) {
  constexpr std::string_view word = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
  // Outside a class, Oniguruma also takes Latin-1's superscripts and fractions for parts of words.
  constexpr std::string_view numbers = "²³¹¼½¾";
  std::string result;
  bool is_in_class = false;
  while (!expression.empty()) {
    const auto refuse = [&](size_t size) {
      while (size < expression.size() && is_continuation(expression[size])) ++size;
      throw place.error(
          fmt::format("uses \"{}\" in its regular expression, which ferry does not implement",
                      expression.substr(0, size)));
    };
    const auto is_among = [&](size_t offset, std::string_view set) {
      return offset < expression.size() && set.find(expression[offset]) != std::string_view::npos;
    };
    size_t size = 1;
    std::string replacement;
    if (expression[0] == '\\') {
      size = 2;
      if (is_among(1, "sS")) {
        // PCRE2's own \s also takes U+180E, which Unicode no longer calls a space.
        replacement = is_among(1, "s") ? R"(\p{White_Space})" : R"(\P{White_Space})";
      } else if (is_among(1, "w")) {
        replacement = is_in_class ? std::string(word) : fmt::format("[{}{}]", word, numbers);
      } else if (is_among(1, "W") && !is_in_class) {
        replacement = fmt::format("[^{}{}]", word, numbers);
      } else if (is_among(1, "v")) {
        replacement = R"(\x0b)";
      } else if (is_among(1, "u")) {
        size = 6;
        replacement = fmt::format("\\x{{{}}}", expression.substr(2, 4));
      } else if (is_among(1, "pPx") && is_among(2, "{")) {
        size = std::min(expression.find('}'), expression.size()) + 1;
      } else if (is_among(1, "bBcCEgGhHkKMNopPQRVWXyY123456789")) {
        refuse(2);
      }
    } else if (is_in_class) {
      if (expression.starts_with('[') || expression.starts_with("&&")) refuse(2);
      is_in_class = expression[0] != ']';
    } else if (expression[0] == '[') {
      is_in_class = true;
      if (is_among(size, "^")) ++size;
      if (is_among(size, "]")) ++size;
    } else if (expression.starts_with("(?")) {
      const bool is_caseless = is_among(2, "i") && is_among(3, ":");
      if (!is_caseless && !is_among(2, ":=!<>")) refuse(3);
    } else if (expression.starts_with("(*") || expression.starts_with("{,") ||
               expression.starts_with("}+")) {
      refuse(2);
    }
    size = std::min(size, expression.size());
    result += replacement.empty() ? expression.substr(0, size) : replacement;
    expression.remove_prefix(size);
  }
  return result;
}

}  // namespace

class Pattern::Regex {
 public:
  Regex(std::string_view expression, const Settings& place) : source_(place.source()) {
    const std::string spelled = translated(expression, place);
    int fault = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(spelled.data()), spelled.size(),
                              PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &fault, &offset, nullptr));
    if (!code_) throw place.error("is not a valid regular expression: " + message_of(fault));
    // Where the system forbids executable memory this fails, and matching is interpreted.
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
  }

  void each_match(std::string_view text, const Visit& visit) const {
    const std::unique_ptr<pcre2_match_data, Freeing<pcre2_match_data_free>> match(
        pcre2_match_data_create(1, nullptr));
    const std::unique_ptr<pcre2_match_context, Freeing<pcre2_match_context_free>> context(
        pcre2_match_context_create(nullptr));
    if (!match || !context) throw core::out_of_host_memory();
    // A sound expression may go back over a long run a few times, but not once for each character.
    pcre2_set_match_limit(context.get(), std::min<size_t>(100'000 + 16 * text.size(), UINT32_MAX));
    const PCRE2_SIZE* range = pcre2_get_ovector_pointer(match.get());
    size_t last_end = std::string_view::npos;
    for (size_t offset = 0;;) {
      // Checking the text's UTF-8 at each call would take quadratic time.
      const auto search = [&](uint32_t options) {
        return pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                           offset, options | PCRE2_NO_UTF_CHECK, match.get(), context.get());
      };
      int status = search(0);
      // A repeated group takes stack for each repeat. The interpreter's stack is on the heap.
      if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = search(PCRE2_NO_JIT);
      if (status == PCRE2_ERROR_NOMATCH) return;
      if (status < 0) {
        throw FileError(fmt::format("{}: a regular expression is too costly for this text: {}.",
                                    source_, message_of(status)));
      }
      if (range[1] != last_end) visit(range[0], range[1]);
      offset = last_end = range[1];
      if (range[0] < range[1]) continue;
      if (offset == text.size()) return;
      offset += character_at(text, offset).size;
    }
  }

 private:
  std::string source_;
  std::unique_ptr<pcre2_code, Freeing<pcre2_code_free>> code_;
};

Pattern::Pattern(const Settings& pattern) {
  if (const Settings expression = pattern["Regex"]; !expression.is_null()) {
    regex_ = std::make_shared<Regex>(expression.string(), expression);
    return;
  }
  literal_ = pattern["String"].string();
  if (literal_.empty()) throw pattern["String"].unsupported();
}

Pattern::Pattern(std::string_view expression, const Settings& place)
    : regex_(std::make_shared<Regex>(expression, place)) {}

void Pattern::each_match(std::string_view text, const Visit& visit) const {
  if (text.empty()) return;
  if (regex_) return regex_->each_match(text, visit);
  for (size_t begin = text.find(literal_); begin != std::string_view::npos;
       begin = text.find(literal_, begin + literal_.size())) {
    visit(begin, begin + literal_.size());
  }
}

void GrowthLimit::add(const Pattern& pattern, std::string_view content, const Settings& step) {
  constexpr int most = 256;
  // A regular expression may match the empty string on both sides of a character.
  const double size = static_cast<double>(content.size());
  factor_ *=
      pattern.literal().empty() ? 1 + 2 * size : std::max(1.0, size / pattern.literal().size());
  if (factor_ > most)
    throw step.error(fmt::format("could make a text over {} times as long", most));
}

}  // namespace ferry::text
