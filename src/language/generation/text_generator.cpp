#include <algorithm>
#include <bit>
#include <random>
#include <span>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "compile/preparing.hpp"
#include "ferry/arrays.hpp"
#include "ferry/generation.hpp"
#include "ferry/views.hpp"
#include "language/generation/decoder.hpp"
#include "language/generation/rules.hpp"
#include "language/generation/transcript.hpp"
#include "language/transformer.hpp"

namespace ferry {
namespace {

using namespace language;

/// Milliseconds, less those that went on preparing.
class WorkWatch {
 public:
  double ms() const {
    return 1e3 * (watch_.seconds() - (core::Preparing::seconds_so_far() - prepared_));
  }

 private:
  core::Stopwatch watch_;
  double prepared_ = core::Preparing::seconds_so_far();
};

/// One prompt's progress.
struct Row {
  size_t number;
  GeneratedText* result;
  int64_t limit;  ///< Of its new tokens.
  std::mt19937_64 random;
  std::optional<Transcript> transcript = {};
  bool is_done = false;
};

/// Takes some prompts through the model together, padded on the left so that they end together.
class BatchRun {
 public:
  BatchRun(const LanguageModel& model, DecoderPool& pool, const Rules& rules,
           const GenerateOptions& options, std::span<Row> rows)
      : model_(model), pool_(pool), rules_(rules), options_(options), rows_(rows) {
    for (const Row& row : rows_) {
      length_ = std::max(length_, std::ssize(row.result->prompt_ids));
      most_tokens_ = std::max(most_tokens_, row.limit);
    }
  }

  /// False if it was cancelled.
  bool run() {
    Decoder decoder = pool_.take(std::ssize(rows_), capacity_for(length_ + 128));
    const WorkWatch reading;
    std::optional<Step> step = read_prompts(decoder);
    std::vector<int64_t> ids = step ? step->ids.to_vector<int64_t>() : std::vector<int64_t>();
    const double prompt_ms = reading.ms();
    double decoding_ms = 0;
    int64_t steps = 0;
    for (; step && accept(ids) && !is_cancelled(); ++steps) {
      if (length_ + steps == decoder.capacity()) grow(decoder);
      const WorkWatch decoding;
      step = decoder(*step, rules_.sampling, uniforms());
      ids = step->ids.to_vector<int64_t>();
      decoding_ms += decoding.ms();
    }
    pool_.give_back(std::move(decoder));
    const bool is_whole = std::ranges::all_of(rows_, &Row::is_done);
    for (Row& row : rows_) {
      if (!row.is_done) finish(row, FinishReason::cancelled);
      row.result->prompt_ms = prompt_ms;
      row.result->ms_per_token = steps > 0 ? decoding_ms / steps : 0;
    }
    return is_whole;
  }

 private:
  bool is_cancelled() const { return options_.should_stop && options_.should_stop(); }

  /// One of few sizes, so that a compiled step serves again.
  int64_t capacity_for(int64_t tokens) const {
    tokens = std::min(tokens, length_ + most_tokens_);
    const auto unit = std::max<int64_t>(256, std::bit_floor<uint64_t>(tokens) / 4);
    return core::round_up(tokens, unit);
  }

  /// Most answers are short. One that is not gets room in few steps, as each holds two caches.
  void grow(Decoder& decoder) const {
    const int64_t wanted = std::max(2 * decoder.capacity(), length_ + 8192);
    Decoder outgrown = std::exchange(decoder, pool_.take(decoder.rows(), capacity_for(wanted)));
    decoder.copy_from(outgrown);
    if (outgrown.rows() * outgrown.capacity() <= DecoderPool::most_idle_tokens)
      pool_.give_back(std::move(outgrown));
  }

  Tensor uniforms() {
    if (rules_.sampling.temperature == 0) return {};
    std::vector<float> values;
    for (Row& row : rows_) values.push_back(static_cast<float>(row.random() >> 40) * 0x1p-24F);
    return Tensor(values, {values.size(), 1}).to(model_.device());
  }

  /// In pieces, which bound the memory. Nothing if it was cancelled.
  std::optional<Step> read_prompts(const Decoder& decoder) {
    const int64_t rows = std::ssize(rows_), vocabulary = model_.vocabulary_size();
    const Device device = model_.device();
    const bool penalises = rules_.sampling.repetition_penalty != 1;
    std::vector<int64_t> ids(rows * length_), padding;
    std::vector<bool> seen(penalises ? rows * vocabulary : 0);
    for (int64_t row = 0; row < rows; ++row) {
      const std::vector<int64_t>& prompt = rows_[row].result->prompt_ids;
      padding.push_back(length_ - std::ssize(prompt));
      std::ranges::copy(prompt, ids.begin() + row * length_ + padding.back());
      if (!penalises) continue;
      for (const int64_t id : prompt) seen[row * vocabulary + id] = true;
    }
    const Tensor all(ids, {rows, length_}), draws = uniforms();
    Step step = {};
    if (std::ranges::max(padding) > 0) step.padding = Tensor(padding, {rows, 1}).to(device);
    const Tensor prompted = penalises ? Tensor(seen, {rows, vocabulary}).to(device) : Tensor();
    const int64_t piece = std::max<int64_t>((device == Device() ? 512 : 8192) / rows, 16);
    for (int64_t start = 0; start < length_; start += piece) {
      if (is_cancelled()) return {};
      step.ids = slice(all, 1, {start, std::min(start + piece, length_)}).to(device);
      step.seen = prompted;
      step = decoder(step, rules_.sampling, draws);
    }
    return step;
  }

  /// Gives each row its token. False once all are done.
  bool accept(const std::vector<int64_t>& ids) {
    for (size_t i = 0; i < rows_.size(); ++i) {
      if (!rows_[i].is_done) accept(rows_[i], ids[i]);
    }
    return !std::ranges::all_of(rows_, &Row::is_done);
  }

  void accept(Row& row, int64_t id) {
    if (id < 0) {
      throw Error(
          fmt::format("The logits of {} are not finite in {}. Try f32, and check its weights.",
                      model_.description(), model_.dtype()));
    }
    GeneratedText& result = *row.result;
    result.ids.push_back(id);
    if (std::ranges::count(rules_.end_ids, id) > 0) return finish(row, FinishReason::end_token);
    if (row.transcript) add_text(row, row.transcript->push(id));
    if (row.transcript && row.transcript->has_stopped())
      return finish(row, FinishReason::stop_text);
    if (std::ssize(result.ids) < row.limit) return;
    const bool is_full = row.limit < rules_.max_tokens &&
                         std::ssize(result.prompt_ids) + row.limit > model_.context_length();
    finish(row, is_full ? FinishReason::context : FinishReason::max_tokens);
  }

  void finish(Row& row, FinishReason reason) const {
    row.is_done = true;
    row.result->finish = reason;
    if (row.transcript) add_text(row, row.transcript->finish());
  }

  void add_text(const Row& row, const std::string& text) const {
    row.result->text += text;
    if (options_.on_text && !text.empty()) options_.on_text(row.number, text);
  }

  const LanguageModel& model_;
  DecoderPool& pool_;
  const Rules& rules_;
  const GenerateOptions& options_;
  std::span<Row> rows_;
  int64_t length_ = 0, most_tokens_ = 0;
};

void check_prompt(const std::vector<int64_t>& ids, const LanguageModel& model) {
  if (ids.empty()) throw Error("The prompt is empty, and the model has no token to start with.");
  if (std::ssize(ids) > model.context_length()) {
    throw Error(fmt::format("The prompt has {} tokens, and the context of {} is {}. Shorten it.",
                            ids.size(), model.description(), model.context_length()));
  }
  for (const int64_t id : ids) {
    if (id >= 0 && id < model.vocabulary_size()) continue;
    throw Error(fmt::format("The prompt has the token {}, and the vocabulary of {} is {}.", id,
                            model.description(), model.vocabulary_size()));
  }
}

}  // namespace

struct TextGenerator::Parts {
  explicit Parts(const LanguageModel& given) : model(given), pool(given) {}

  const Origin& origin() const { return *LanguageParts::of(model).origin; }
  const SettingsFile& settings() const {
    return origin().generation ? *origin().generation : origin().config;
  }

  LanguageModel model;
  DecoderPool pool;
};

TextGenerator::TextGenerator(const LanguageModel& model) : parts_(std::make_shared<Parts>(model)) {
  require_decoder(model, "generate text");
}

GeneratedText TextGenerator::complete(std::string_view text, const GenerateOptions& options) const {
  std::vector<int64_t> ids = parts_->model.tokenizer().encode(text);
  if (ids.empty()) ids = parts_->settings().ids("bos_token_id");
  return generate({ids}, options)[0];
}

GeneratedText TextGenerator::chat(const std::vector<ChatMessage>& messages,
                                  const GenerateOptions& options) const {
  return generate({parts_->model.tokenizer().encode_chat(messages)}, options)[0];
}

std::vector<GeneratedText> TextGenerator::generate(const std::vector<std::vector<int64_t>>& prompts,
                                                   const GenerateOptions& options) const {
  const LanguageModel& model = parts_->model;
  const Rules rules = rules_from(options, parts_->settings());
  const bool has_text = parts_->origin().tokenizer || options.on_text || !options.stop.empty();
  const bool needs_seed = !options.seed && rules.sampling.temperature > 0;
  const uint64_t seed =
      needs_seed ? randint(0, int64_t{1} << 62, {}).item<int64_t>() : options.seed.value_or(0);

  std::vector<GeneratedText> results(prompts.size());
  std::vector<Row> rows;
  for (size_t i = 0; i < prompts.size(); ++i) {
    check_prompt(prompts[i], model);
    results[i].prompt_ids = prompts[i];
    // The last token is never read, so it may stand just beyond the context.
    const int64_t room =
        std::min(model.context_length() + 1, rules.max_length) - std::ssize(prompts[i]);
    std::seed_seq stream = {seed >> 32, seed & UINT32_MAX, uint64_t{i}};
    rows.push_back(
        {i, &results[i], std::clamp<int64_t>(room, 1, rules.max_tokens), std::mt19937_64(stream)});
    if (has_text) rows.back().transcript.emplace(model.tokenizer(), prompts[i], rules.stop);
  }
  std::ranges::stable_sort(rows, std::greater(),
                           [](const Row& row) { return row.result->prompt_ids.size(); });
  constexpr size_t most_rows = 32, most_tokens = 32768;
  for (std::span<Row> rest = rows; !rest.empty();) {
    const size_t fitting = most_tokens / rest[0].result->prompt_ids.size();
    const size_t count = std::clamp<size_t>(fitting, 1, std::min(most_rows, rest.size()));
    if (!BatchRun(model, parts_->pool, rules, options, rest.first(count)).run()) break;
    rest = rest.subspan(count);
  }
  return results;
}

}  // namespace ferry
