#pragma once

// Pretrained transformers, as Hugging Face publishes them. docs/language.md lists the families.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ferry/decoding.hpp"
#include "ferry/export.hpp"
#include "ferry/hub.hpp"
#include "ferry/quantization.hpp"
#include "ferry/tokenizer.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

namespace detail {
class Transformer;
struct LanguageParts;
}  // namespace detail

struct LanguageModelOptions {
  std::optional<Device> device = {};  ///< By default `gpu_device()`.
  std::optional<DType> dtype = {};    ///< By default f32 on the CPU, and the file's own on a GPU.
  std::optional<Quantization> quantize = {};
  FetchOptions fetch = {};
};

/// What goes with token ids of shape [batch, length]. All of it is optional.
struct TokenInputs {
  /// Boolean, and false for padding: [batch, length], or with caches [batch, capacity].
  Tensor mask = {};
  Tensor type_ids = {};   ///< Which text of a pair each token is from, for BERT.
  Tensor positions = {};  ///< By default they count from `start`.
  /// A decoder writes its keys and values into these, and attends to those that they hold.
  std::vector<KeyValueCache> caches = {};
  /// One integer: where in the caches the ids go. Without it they are the first.
  Tensor start = {};
};

/// A model of ordinary layers, under the paths that its files give them. Copies share parameters.
class LanguageModel {
 public:
  LanguageModel(const LanguageModel& other);
  LanguageModel& operator=(const LanguageModel& other);
  ~LanguageModel();

  /// `logits(features(ids, inputs))`
  Tensor operator()(const Tensor& ids, const TokenInputs& inputs = {}) const;
  /// The last layer's: [batch, length, features].
  Tensor features(const Tensor& ids, const TokenInputs& inputs = {}) const;
  /// A decoder's for each next token, [..., vocabulary]; or a classifier's, [batch, labels] or
  /// [batch, length, labels]. Throws if the model has no such head.
  Tensor logits(const Tensor& features) const;
  /// Empty ones, for a decoder.
  std::vector<KeyValueCache> new_caches(int64_t batch, int64_t capacity) const;

  /// Throws if the model's files had none.
  const Tokenizer& tokenizer() const;
  /// The most tokens that it takes in one sequence.
  int64_t context_length() const;
  /// The rows of its table of tokens, which may be more than its tokenizer has.
  int64_t vocabulary_size() const;
  /// A classifier's.
  const std::vector<std::string>& labels() const;
  Device device() const;
  DType dtype() const;

  std::string description() const;
  void ferry_fields(detail::Fields& fields, const std::string& path);

 private:
  friend detail::LanguageParts;
  explicit LanguageModel(std::unique_ptr<detail::Transformer> network);

  std::unique_ptr<detail::Transformer> network_;
};

/// From a folder, or by its name on Hugging Face's hub. It may be a LoRA adapter, which names its
/// base. A family or a setting that ferry does not implement is a FileError that names it.
LanguageModel load_language_model(const std::string& folder_or_name,
                                  const LanguageModelOptions& options = {});

/// With random weights and no tokenizer, from the text of a config.json.
LanguageModel random_language_model(const std::string& config,
                                    const LanguageModelOptions& options = {});

/// Writes a folder that Transformers loads too, with any LoRA updates merged and no weight
/// quantized.
void save_language_model(const LanguageModel& model, const std::string& folder);

struct PerplexityScore {
  int64_t samples = 0;  ///< The file's lines of JSON, or 1 for plain text.
  int64_t tokens = 0;   ///< Those that were predicted.
  double loss = 0;      ///< Their mean cross entropy.
  double perplexity = 0;
};

/// On plain text, or on JSON Lines as `ferry train --lora` takes them. A long text is read in
/// windows of up to 2,048 tokens.
PerplexityScore measure_perplexity(const LanguageModel& model, const std::string& file);

}  // namespace ferry
FERRY_EXPORT_END
