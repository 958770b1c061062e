#include "text/tokenizer/stages/normalizer.hpp"

#include <algorithm>

#include "text/tokenizer/stages/pattern.hpp"
#include "text/unicode.hpp"

namespace ferry::text {
namespace {

using Step = std::function<MarkedText(const MarkedText&)>;

/// A step that calls `write(result, code, is_marked)` for each character.
template <class Write>
Step by_character(Write write) {
  return [write](const MarkedText& text) {
    MarkedText result;
    text.each_character([&](char32_t code, bool is_marked) { write(result, code, is_marked); });
    return result;
  };
}

Step normal_form(NormalForm form) {
  return [form](const MarkedText& text) { return in_normal_form(text, form); };
}

/// Drops the characters whose general category starts with `category`.
Step without(std::string_view category) {
  return by_character([category](MarkedText& result, char32_t code, bool is_marked) {
    if (!category_of(code).starts_with(category)) result.append(code, is_marked);
  });
}

void clean(MarkedText& result, char32_t code, bool is_marked) {
  const std::string_view category = category_of(code);
  const bool is_control =
      category[0] == 'C' && category != "Cn" && code != '\t' && code != '\n' && code != '\r';
  if (!is_control && code != 0xfffd) result.append(is_space(code) ? U' ' : code, is_marked);
}

void space_ideographs(MarkedText& result, char32_t code, bool is_marked) {
  // As in `tokenizers`, whose sixth range starts 256 after that of BERT's own code.
  constexpr std::pair<char32_t, char32_t> ranges[] = {
      {0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},  {0x20000, 0x2a6df},
      {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f}};
  const bool is_ideograph = std::ranges::any_of(
      ranges, [&](const auto& range) { return code >= range.first && code <= range.second; });
  if (is_ideograph) result.append(U' ', is_marked);
  result.append(code, is_marked);
  if (is_ideograph) result.append(U' ', is_marked);
}

void add_bert_steps(const Settings& step, const Settings& config, std::vector<Step>& steps) {
  const bool lowers = config["do_lower_case"].flag(step["lowercase"].flag(true));
  if (step["clean_text"].flag(true)) steps.push_back(by_character(clean));
  if (config["tokenize_chinese_chars"].flag(step["handle_chinese_chars"].flag(true))) {
    steps.push_back(by_character(space_ideographs));
  }
  if (config["strip_accents"].flag(step["strip_accents"].flag(lowers))) {
    steps.push_back(normal_form({}));
    steps.push_back(without("Mn"));
  }
  if (lowers) steps.push_back(by_character(append_lower));
}

Step strip(bool left, bool right) {
  return [left, right](const MarkedText& text) {
    const auto [begin, end] = trimmed_range(text.view(), left, right, is_space);
    return text.part(begin, end);
  };
}

Step prepend(std::string prefix) {
  return [prefix = std::move(prefix)](const MarkedText& text) {
    MarkedText result(text.empty() ? "" : prefix, false);
    result.append(text);
    return result;
  };
}

Step replace(const Settings& step, GrowthLimit& growth) {
  const Pattern pattern(step["pattern"]);
  const std::string content = step["content"].string();
  growth.add(pattern, content, step);
  return [pattern, content](const MarkedText& text) {
    MarkedText result;
    size_t done = 0;
    pattern.each_match(text.view(), [&](size_t begin, size_t end) {
      result.append(text, done, begin);
      result.append(content, text.has_marks(begin, end));
      done = end;
    });
    result.append(text, done, text.size());
    return result;
  };
}

}  // namespace

Normalizer::Normalizer(const Settings& stage, const Settings& config) {
  GrowthLimit growth;
  for (const Settings& step : steps_of(stage, "normalizers")) {
    const std::string type = step["type"].string();
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      steps_.push_back(
          normal_form({.is_composed = type.back() == 'C', .is_compatible = type[2] == 'K'}));
    } else if (type == "BertNormalizer") {
      add_bert_steps(step, config, steps_);
    } else if (type == "Lowercase") {
      steps_.push_back(by_character(append_lower));
    } else if (type == "StripAccents") {
      steps_.push_back(without("M"));
    } else if (type == "Strip") {
      steps_.push_back(strip(step["strip_left"].flag(), step["strip_right"].flag()));
    } else if (type == "Prepend") {
      steps_.push_back(prepend(step["prepend"].string()));
    } else if (type == "Replace") {
      steps_.push_back(replace(step, growth));
    } else {
      throw step["type"].unsupported(
          "BertNormalizer, Lowercase, NFC, NFD, NFKC, NFKD, Prepend, Replace, Strip and "
          "StripAccents");
    }
  }
}

MarkedText Normalizer::operator()(MarkedText text) const {
  for (const Step& step : steps_) text = step(text);
  return text;
}

}  // namespace ferry::text
