#include "ferry/text_encoder.hpp"

#include <numeric>

#include "base/format.hpp"
#include "base/interruption.hpp"
#include "ferry/arrays.hpp"
#include "ferry/compile.hpp"
#include "ferry/views.hpp"
#include "io/text.hpp"
#include "io/text_file.hpp"
#include "language/transformer.hpp"
#include "platform/environment.hpp"

namespace ferry {
namespace {

using namespace language;

/// Takes ids, their mask and their types, and gives a row for each text.
using Encode = std::function<Tensor(const Tensor&, const Tensor&, const Tensor&)>;

Tensor encode_batch(const Encode& encode, const LanguageModel& model,
                    const std::vector<TokenPair>& texts, std::span<const int64_t> chosen) {
  const int64_t rows = std::ssize(chosen), length = std::ssize(texts[chosen[0]].ids);
  std::vector<int64_t> ids(rows * length), types(ids.size());
  std::vector<bool> mask(ids.size());
  for (int64_t row = 0; row < rows; ++row) {
    const TokenPair& text = texts[chosen[row]];
    if (text.ids.empty()) throw Error(fmt::format("Text {} has no tokens.", chosen[row] + 1));
    std::ranges::copy(text.ids, ids.begin() + row * length);
    std::ranges::copy(text.type_ids, types.begin() + row * length);
    std::fill_n(mask.begin() + row * length, text.ids.size(), true);
  }
  const auto placed = [&](const auto& values) {
    return Tensor(values, {rows, length}).to(model.device());
  };
  return encode(placed(ids), placed(mask), placed(types)).to(Device()).to(DType::f32);
}

/// The longest go first, so that batches have little padding, and memory is found short at once.
Tensor encode_all(const Encode& encode, const LanguageModel& model,
                  const std::vector<TokenPair>& texts) {
  if (texts.empty()) return slice(encode_all(encode, model, {{{0}, {}}}), 0, {.stop = 0});
  const size_t most_tokens = model.device() == Device() ? 1024 : 16384;
  std::vector<int64_t> order(texts.size()), places(texts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return texts[i].ids.size(); });
  for (size_t i = 0; i < order.size(); ++i) places[order[i]] = static_cast<int64_t>(i);
  std::vector<Tensor> batches;
  for (std::span<const int64_t> rest = order; !rest.empty();) {
    core::stop_if_interrupted();
    const size_t length = std::max<size_t>(texts[rest[0]].ids.size(), 1);
    const size_t rows = std::clamp<size_t>(most_tokens / length, 1, rest.size());
    batches.push_back(encode_batch(encode, model, texts, rest.first(rows)));
    rest = rest.subspan(rows);
  }
  Tensor all = gather(concatenate(batches), Tensor(places, {places.size()}));
  if (all_of(isfinite(all)).item<bool>()) return all;
  throw Error(
      fmt::format("{} gave values that are not finite in {}. Try f32, and check its weights.",
                  model.description(), model.dtype()));
}

}  // namespace

struct TextEncoder::Parts {
  LanguageModel model;
  SentenceHead head;
  int64_t max_length;
  Encode embed, classify;

  /// `tokenize` gives at most as many ids as it is told to.
  template <class Tokenize>
  TokenPair fitted(const Tokenize& tokenize) const {
    TokenPair tokens = tokenize(max_length + 1);
    if (std::ssize(tokens.ids) <= max_length) return tokens;
    core::warn_once(fmt::format("{} reads only the first {} tokens of a text, and some are longer.",
                                model.description(), max_length));
    return tokenize(max_length);
  }

  TokenPair tokens(const std::string& text) const {
    std::string whole = head.prompt + text;
    if (head.lower_case) whole = unicode_lower_case(whole);
    return fitted([&](int64_t most) {
      return TokenPair{model.tokenizer().encode(whole, {.max_length = most}), {}};
    });
  }

  std::vector<TokenPair> tokens(const std::vector<std::string>& texts) const {
    std::vector<TokenPair> all;
    all.reserve(texts.size());
    for (const std::string& text : texts) {
      core::stop_if_interrupted();
      all.push_back(tokens(text));
    }
    return all;
  }

  Tensor logits(const std::vector<TokenPair>& texts) const {
    if (LanguageParts::of(model).facts.head != Head::sequence_labels)
      throw Error(model.description() + " has no head that classifies whole texts.");
    return encode_all(classify, model, texts);
  }
};

TextEncoder::TextEncoder(const LanguageModel& model) {
  const Transformer& network = LanguageParts::of(model);
  SentenceHead head = network.sentences;
  // As sentence-transformers does for a model that does not say.
  if (head.poolings.empty())
    head.poolings = {network.facts.head == Head::next_token ? Pooling::lasttoken : Pooling::mean};
  const auto embed = [model, head](const Tensor& ids, const Tensor& mask, const Tensor& types) {
    return head(model.features(ids, {.mask = mask, .type_ids = types}), mask);
  };
  const auto classify = [model](const Tensor& ids, const Tensor& mask, const Tensor& types) {
    return model(ids, {.mask = mask, .type_ids = types});
  };
  parts_ = std::make_shared<Parts>(
      Parts{model, head,
            std::min(head.max_length.value_or(model.context_length()), model.context_length()),
            compile_pure(embed), compile_pure(classify)});
}

std::vector<int64_t> TextEncoder::ids(const std::string& text) const {
  return parts_->tokens(text).ids;
}

Tensor TextEncoder::embed(const std::vector<std::string>& texts) const {
  return encode_all(parts_->embed, parts_->model, parts_->tokens(texts));
}

Tensor TextEncoder::classify(const std::vector<std::string>& texts) const {
  return parts_->logits(parts_->tokens(texts));
}

Tensor TextEncoder::classify_pairs(
    const std::vector<std::pair<std::string, std::string>>& pairs) const {
  std::vector<TokenPair> all;
  all.reserve(pairs.size());
  for (const auto& pair : pairs) {
    all.push_back(parts_->fitted([&](int64_t most) {
      return parts_->model.tokenizer().encode_pair(pair.first, pair.second, {.max_length = most});
    }));
    if (!parts_->head.has_type_ids) all.back().type_ids.clear();
  }
  return parts_->logits(all);
}

std::vector<std::string> read_text_lines(const std::string& path) {
  const std::string text = read_unicode(path);
  std::vector<std::string> lines;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = take_line(rest);
    lines.emplace_back(line.substr(0, line.find_first_of("\r\n")));
  }
  return lines;
}

}  // namespace ferry
