#include "language/corpus.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/arithmetic.hpp"
#include "base/faults.hpp"
#include "base/format.hpp"
#include "ferry/compile.hpp"
#include "ferry/indexing.hpp"
#include "ferry/losses.hpp"
#include "ferry/views.hpp"
#include "io/bytes.hpp"
#include "io/text_file.hpp"
#include "language/messages.hpp"
#include "language/transformer.hpp"
#include "platform/environment.hpp"

namespace ferry::language {
namespace {

constexpr int64_t longest_window = 2048, ignored = -100;

/// For templates that print the date. With today's, a run would have other samples after midnight.
constexpr std::chrono::local_days every_day(std::chrono::January / 1 / 2025);

/// Each window starts with the last token of the one before, so that every token but the first is
/// predicted once.
Example in_windows(const std::vector<int64_t>& ids, int64_t context) {
  const int64_t window = std::clamp<int64_t>(context, 2, longest_window);
  Example example;
  for (int64_t start = 0; start + 1 < std::ssize(ids); start += window - 1) {
    const int64_t length = std::min(window, std::ssize(ids) - start);
    Passage passage = {{ids.begin() + start, ids.begin() + start + length},
                       std::vector<int64_t>(length - 1)};
    std::iota(passage.targets.begin(), passage.targets.end(), 1);
    example.push_back(std::move(passage));
  }
  return example;
}

std::vector<int64_t> ids_of_text(const std::string& text, const LanguageModel& model) {
  std::vector<int64_t> ids = model.tokenizer().encode(text);
  if (ids != model.tokenizer().encode(text, {.parse_special = true})) {
    core::warn_once(fmt::format(
        "Some texts spell control tokens of {}, which are read as plain characters. Give a "
        "conversation as `messages`, and not as its template writes it.",
        model.description()));
  }
  return ids;
}

Example from_text(const std::string& text, const LanguageModel& model) {
  std::vector<int64_t> ids = ids_of_text(text, model);
  // So that the model learns where a text ends.
  const std::optional<int64_t> end = model.tokenizer().eos_id();
  if (end && !ids.empty() && ids.back() != *end) ids.push_back(*end);
  return in_windows(ids, model.context_length());
}

Example from_messages(const std::vector<ChatMessage>& messages, const LanguageModel& model) {
  const auto first = [&](size_t count, bool prompts) {
    return model.tokenizer().encode_chat({messages.begin(), messages.begin() + count},
                                         {.add_generation_prompt = prompts, .now = every_day});
  };
  if (const int64_t length = std::ssize(first(messages.size(), false));
      length > model.context_length()) {
    throw Error(fmt::format("the conversation has {} tokens, and the model's context is {}.",
                            length, model.context_length()));
  }
  Example example;
  for (size_t turn = 1; turn < messages.size(); ++turn) {
    if (messages[turn].role != "assistant") continue;
    std::vector<int64_t> ids = first(turn + 1, false);
    const auto shared_with = [&](const std::vector<int64_t>& other) {
      return std::ranges::mismatch(ids, other).in1 - ids.begin();
    };
    const bool goes_on =
        !example.empty() && shared_with(example.back().ids) == std::ssize(example.back().ids);
    const int64_t start = std::max(shared_with(first(turn, true)),
                                   goes_on ? std::ssize(example.back().ids) : int64_t{1});
    if (!goes_on) example.emplace_back();
    for (int64_t at = start; at < std::ssize(ids); ++at) example.back().targets.push_back(at);
    example.back().ids = std::move(ids);
  }
  return example;
}

Example from_line(const SettingsFile& line, const LanguageModel& model) {
  if (line.has("text") == line.has("messages")) {
    std::vector<std::string> names;
    for (const auto& [name, value] : line.json().items()) names.push_back(name);
    throw FileError(
        fmt::format("{}: expected either `text` or `messages`, found {}.", line.source(),
                    line.has("text") ? "both" : excerpt(fmt::to_string(fmt::join(names, ", ")))));
  }
  if (line.has("messages")) {
    // Other trainers give these to the template.
    line.require({{"tools", core::Json::array()},
                  {"functions", core::Json::array()},
                  {"documents", core::Json::array()},
                  {"chat_template_kwargs", core::Json::object()},
                  {"system", ""}});
  }
  const std::string text = line.word("text", "");
  const std::vector<ChatMessage> messages = messages_in(line, model);
  if (!messages.empty() && !model.tokenizer().has_chat_template())
    throw Error(model.description() +
                " has no chat template, so it takes `text` and no `messages`.");
  try {
    Example example = line.has("text") ? from_text(text, model) : from_messages(messages, model);
    if (count_targets(example) > 0) return example;
    throw Error(line.has("text") ? "the text is empty." : "no message is an assistant's answer.");
  } catch (const Error& error) {
    throw FileError(fmt::format("{}: {}", line.source(), error.what()));
  }
}

std::vector<Example> examples_in(const std::string& path, std::string_view text,
                                 const LanguageModel& model) {
  model.tokenizer();
  constexpr size_t most_faults = 100;
  std::vector<Example> examples;
  std::vector<std::string> faults;
  for (int64_t number = 1; !text.empty() && faults.size() < most_faults; ++number) {
    const std::string_view line = take_line(text);
    if (line.find_first_not_of(" \t\r\n") == std::string_view::npos) continue;
    try {
      examples.push_back(
          from_line(SettingsFile::parse(fmt::format("{}, line {}", path, number), line), model));
    } catch (const FileError& error) {
      faults.emplace_back(error.what());
    }
  }
  if (!faults.empty())
    throw core::all_faults(faults,
                           text.empty() ? "lines are unusable" : "lines or more are unusable");
  if (examples.empty()) throw FileError(path + " has no lines of JSON.");
  return examples;
}

bool is_json(const std::string& path, const std::string& text) {
  if (path.ends_with(".jsonl") || path.ends_with(".json")) return true;
  const size_t brace = text.find_first_not_of(" \t\r\n");
  if (path.ends_with(".txt") || brace == std::string::npos || text[brace] != '{') return false;
  const size_t next = text.find_first_not_of(" \t", brace + 1);
  return next != std::string::npos && text[next] == '"';
}

}  // namespace

std::vector<Example> read_examples(const std::string& path, const LanguageModel& model) {
  return examples_in(path, read_unicode(path), model);
}

std::vector<Example> read_any_text(const std::string& path, const LanguageModel& model) {
  const std::string text = read_unicode(path);
  if (is_json(path, text)) return examples_in(path, text, model);
  Example whole = in_windows(ids_of_text(text, model), model.context_length());
  if (whole.empty())
    throw FileError(path + " has fewer than two tokens, so none can be predicted.");
  return {std::move(whole)};
}

int64_t count_targets(const Example& example) {
  int64_t count = 0;
  for (const Passage& passage : example) count += std::ssize(passage.targets);
  return count;
}

Batch batch_of(std::span<const Passage* const> passages, const LanguageModel& model) {
  // Sizes are rounded so that they recur. A passage's last token is only predicted, not read.
  int64_t length = 1;
  for (const Passage* passage : passages) length = std::max(length, std::ssize(passage->ids) - 1);
  length = std::min(core::round_up(length, 16), model.context_length());
  const int64_t rows = std::max<int64_t>(std::ssize(passages), 1);
  std::vector<int64_t> ids(rows * length), places, labels;
  for (int64_t row = 0; row < std::ssize(passages); ++row) {
    const Passage& passage = *passages[row];
    std::copy(passage.ids.begin(), passage.ids.end() - 1, ids.begin() + row * length);
    for (const int64_t target : passage.targets) {
      places.push_back(row * length + target - 1);
      labels.push_back(passage.ids[target]);
    }
  }
  const int64_t count = core::round_up(std::max<int64_t>(std::ssize(labels), 1), 16);
  places.resize(count, 0);
  labels.resize(count, ignored);
  places.insert(places.end(), labels.begin(), labels.end());
  return {Tensor(ids, {rows, length}).to(model.device()),
          Tensor(places, {2, count}).to(model.device())};
}

Tensor summed_loss(const LanguageModel& model, const Tensor& x, const Tensor& y) {
  const Tensor features = reshape(model.features(x), {x.elements(), -1});
  return logit_cross_entropy(model.logits(gather(features, select(y, 0, 0))), select(y, 0, 1),
                             {.agg = sum, .ignore = ignored});
}

Scorer::Scorer(const LanguageModel& model)
    : model_(model), loss_(compile_pure([model](const Tensor& x, const Tensor& y) {
        return summed_loss(model, x, y);
      })) {}

double Scorer::operator()(std::span<const Example> examples) const {
  std::vector<const Passage*> passages;
  for (const Example& example : examples) {
    for (const Passage& passage : example) passages.push_back(&passage);
  }
  std::ranges::stable_sort(passages, std::greater(), [](auto* one) { return one->ids.size(); });
  double total = 0;
  for (std::span<const Passage* const> rest = passages; !rest.empty();) {
    const size_t rows = std::clamp<size_t>(longest_window / rest[0]->ids.size(), 1, rest.size());
    const auto [x, y] = batch_of(rest.first(rows), model_);
    total += loss_(x, y).item<double>();
    rest = rest.subspan(rows);
  }
  if (std::isfinite(total)) return total;
  throw Error(fmt::format("The loss of {} is not finite in {}. Try f32, and check its weights.",
                          model_.description(), model_.dtype()));
}

}  // namespace ferry::language

namespace ferry {

PerplexityScore measure_perplexity(const LanguageModel& model, const std::string& file) {
  language::require_decoder(model, "have a perplexity");
  const std::vector<language::Example> examples = language::read_any_text(file, model);
  PerplexityScore score = {.samples = std::ssize(examples)};
  for (const language::Example& example : examples)
    score.tokens += language::count_targets(example);
  score.loss = language::Scorer(model)(examples) / score.tokens;
  score.perplexity = std::exp(score.loss);
  return score;
}

}  // namespace ferry
