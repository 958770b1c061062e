#pragma once

#include <map>

#include "ferry/language_model.hpp"

namespace ferry::language {

constexpr const char* sentence_modules = "modules.json";
constexpr const char* sentence_transformer_file = "sentence_bert_config.json";
constexpr const char* sentence_model_file = "config_sentence_transformers.json";

enum class Pooling { cls, max, mean, mean_sqrt_len_tokens, weightedmean, lasttoken };

/// What sentence-transformers does around a transformer.
struct SentenceHead {
  std::vector<Pooling> poolings;             ///< Their results are joined.
  std::map<std::string, Dense> projections;  ///< By their folders.
  /// After pooling, in order: a projection's folder, or nothing to normalise.
  std::vector<std::string> steps;
  std::optional<int64_t> max_length;
  bool lower_case = false;
  bool has_type_ids = true;        ///< Is the model told which text of a pair a token is in?
  std::string prompt;              ///< It goes before every text.
  std::vector<std::string> files;  ///< Those that all this was read from, but for weights.

  /// features: [batch, length, features], padded on the right. mask: [batch, length].
  Tensor operator()(const Tensor& features, const Tensor& mask) const;
  void ferry_fields(detail::Fields& fields, const std::string& path);
};

/// It has no pooling if the model has no modules.json.
SentenceHead read_sentence_head(const ModelFiles& files, const ModelFiles& tokenizing,
                                const Device& device);

}  // namespace ferry::language
