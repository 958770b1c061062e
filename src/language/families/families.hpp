#pragma once

#include "language/transformer.hpp"
#include "language/weights.hpp"

namespace ferry::language {

using MakeFamily = std::unique_ptr<Transformer> (*)(const SettingsFile& config, Head head,
                                                    Weights& weights);

/// A config's family and head. It is known before any weight is fetched.
struct Architecture {
  MakeFamily make;
  Head head;
};

Architecture architecture_of(const SettingsFile& config);

/// Also Mistral, and Qwen 2 and 3.
std::unique_ptr<Transformer> make_llama(const SettingsFile& config, Head head, Weights& weights);
std::unique_ptr<Transformer> make_gpt2(const SettingsFile& config, Head head, Weights& weights);
std::unique_ptr<Transformer> make_bert(const SettingsFile& config, Head head, Weights& weights);

/// The one that a setting names, in Transformers' words.
Activation activation_in(const SettingsFile& config, const std::string& setting, const char* usual);
/// A setting's number of heads, which must divide `whole`.
int64_t heads_in(const SettingsFile& config, const std::string& setting, int64_t whole,
                 std::optional<int64_t> usual = {});
Dropout dropout_in(const SettingsFile& config, const std::string& setting, double usual);

}  // namespace ferry::language
