#pragma once

// What every family of language model has in common.

#include "ferry/embedding.hpp"
#include "ferry/language_model.hpp"
#include "io/settings_file.hpp"
#include "language/sentence_head.hpp"

namespace ferry::language {

enum class Head { none, next_token, sequence_labels, token_labels };

struct Facts {
  int64_t vocabulary = 0, context = 0, features = 0;
  int64_t layers = 0;
  int64_t cached_features = 0;  ///< Of a token's key in one layer. 0 unless it is a decoder.
  Head head = Head::none;
  std::vector<std::string> labels = {};
  /// The last names of the Dense layers that the files store as [in, out].
  std::vector<std::string> transposed = {};
};

/// What a model was made from, apart from its weights.
struct Origin {
  std::string name;
  SettingsFile config;
  std::optional<SettingsFile> generation = {};
  std::optional<Tokenizer> tokenizer = {};
  std::string folder = {};  ///< Empty if it has no files.
  std::string tokenizer_folder = {}, sentences_folder = {};
  std::string chat_template = {};  ///< Its source.
  std::string weights = {};        ///< Their file, or the index of its shards.
};

/// A decoder's causal attention in one layer, through its cache if there are caches.
Tensor attend_causally(const Tensor& q, const Tensor& k, const Tensor& v, const TokenInputs& inputs,
                       size_t layer, AttentionOptions options);

/// The probability with which attention weights are dropped just now.
inline double chance_now(const Dropout& layer) { return layer.mode.is_training() ? layer.p : 0; }

}  // namespace ferry::language

namespace ferry::detail {

class Transformer {
 public:
  virtual ~Transformer() = default;
  virtual std::unique_ptr<Transformer> copy() const = 0;
  virtual void add_to(Fields& fields, const std::string& path) = 0;

  /// The inputs have their positions.
  virtual Tensor features(const Tensor& ids, const TokenInputs& inputs) const = 0;
  virtual Tensor logits(const Tensor& features) const = 0;
  virtual const Embedding& tokens() const = 0;

  language::Facts facts;
  std::shared_ptr<const language::Origin> origin;
  language::SentenceHead sentences;
};

struct LanguageParts {
  static LanguageModel model(std::unique_ptr<Transformer> network) {
    return LanguageModel(std::move(network));
  }
  static const Transformer& of(const LanguageModel& model) { return *model.network_; }
};

}  // namespace ferry::detail

namespace ferry::language {

using detail::Fields;
using detail::LanguageParts;
using detail::Transformer;

/// The base of a family, which lists its layers in `ferry_fields`.
template <class Derived>
class Family : public Transformer {
 public:
  std::unique_ptr<Transformer> copy() const final {
    return std::make_unique<Derived>(static_cast<const Derived&>(*this));
  }
  void add_to(Fields& fields, const std::string& path) final {
    fields.add(path, static_cast<Derived&>(*this));
  }
  std::string description() const { return origin->name; }
};

/// Throws unless the model predicts the next token. `purpose` completes "cannot".
void require_decoder(const LanguageModel& model, const char* purpose);

}  // namespace ferry::language
