#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "text/tokenizer/settings.hpp"

namespace ferry::text {

/// What a stage looks for: a string, or a regular expression.
class Pattern {
 public:
  using Visit = std::function<void(size_t begin, size_t end)>;

  /// From {"String": ...} or {"Regex": ...}.
  explicit Pattern(const Settings& pattern);
  /// An expression in Oniguruma's syntax, as `tokenizers` reads it. `place` is for messages.
  Pattern(std::string_view expression, const Settings& place);

  /// Empty for a regular expression.
  const std::string& literal() const { return literal_; }

  /// Visits the matches in valid UTF-8, from left to right and without overlaps.
  void each_match(std::string_view text, const Visit& visit) const;

 private:
  class Regex;
  std::string literal_;
  std::shared_ptr<const Regex> regex_;
};

/// Keeps a chain of replacements from multiplying the size of a text without bound.
class GrowthLimit {
 public:
  /// Throws if the chain so far, with this "Replace" step, could grow a text too much.
  void add(const Pattern& pattern, std::string_view content, const Settings& step);

 private:
  double factor_ = 1;
};

}  // namespace ferry::text
