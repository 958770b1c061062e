#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ferry/export.hpp"
#include "ferry/language_model.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// What is unset is as the model's generation_config.json says.
struct GenerateOptions {
  std::optional<int64_t> max_tokens = {};  ///< If the model does not say either, 512.
  std::optional<double> temperature = {};  ///< 0 takes the likeliest token.
  std::optional<int64_t> top_k = {};       ///< 0 keeps all the tokens.
  std::optional<double> top_p = {}, min_p = {}, repetition_penalty = {};
  std::optional<uint64_t> seed = {};   ///< By default it is drawn from the CPU's random numbers.
  std::vector<std::string> stop = {};  ///< The text ends before the first of these.
  /// Gets each prompt's text as it comes, in whole characters.
  std::function<void(size_t prompt, std::string_view text)> on_text = {};
  /// Asked before each step. If it is true, what has been generated so far is returned.
  std::function<bool()> should_stop = {};
};

enum class FinishReason { end_token, stop_text, max_tokens, context, cancelled };

struct GeneratedText {
  std::string text = {};  ///< Empty if the model has no tokenizer.
  std::vector<int64_t> prompt_ids = {};
  std::vector<int64_t> ids = {};  ///< The new ones, with the token that ended them.
  FinishReason finish = FinishReason::cancelled;
  /// Its batch's times to the first token and for each later one, less compiling and packing.
  double prompt_ms = 0, ms_per_token = 0;
};

/// Keeps a decoder's compiled steps and caches. It shares the model's parameters, and any number of
/// threads may call it.
class TextGenerator {
 public:
  explicit TextGenerator(const LanguageModel& model);

  /// Goes on with the text, in which nothing is a control token.
  GeneratedText complete(std::string_view text, const GenerateOptions& options = {}) const;
  /// The assistant's next turn, by the model's chat template.
  GeneratedText chat(const std::vector<ChatMessage>& messages,
                     const GenerateOptions& options = {}) const;
  /// For prompts of any lengths, in batches.
  std::vector<GeneratedText> generate(const std::vector<std::vector<int64_t>>& prompts,
                                      const GenerateOptions& options = {}) const;

 private:
  struct Parts;
  std::shared_ptr<Parts> parts_;
};

}  // namespace ferry
FERRY_EXPORT_END
