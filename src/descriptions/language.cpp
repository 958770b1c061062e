#include "descriptions/language.hpp"

#include <map>

#include "base/format.hpp"
#include "descriptions/training.hpp"

namespace ferry::language {
namespace {

template <class T>
std::optional<T> meaning(const std::string& word, const std::map<std::string, T>& words,
                         const char* expectation) {
  if (word.empty()) return {};
  if (words.contains(word)) return words.at(word);
  throw Error(fmt::format("Expected {}, found '{}'.", expectation, word));
}

}  // namespace

LanguageModelOptions model_options(const std::string& device, const std::string& dtype,
                                   const std::string& quantize) {
  return {runs::chosen_device(device),
          meaning<DType>(dtype, {{"f32", DType::f32}, {"f16", DType::f16}, {"bf16", DType::bf16}},
                         "f32, f16 or bf16 as the dtype"),
          meaning<Quantization>(quantize, {{"q8", Quantization::q8}, {"q4", Quantization::q4}},
                                "q8 or q4 to quantize")};
}

core::Json json_of(const GeneratedText& generated) {
  constexpr const char* reasons[] = {"end_token", "stop_text", "max_tokens", "context",
                                     "cancelled"};
  return {{"text", generated.text},
          {"prompt_ids", generated.prompt_ids},
          {"ids", generated.ids},
          {"finish", reasons[static_cast<int>(generated.finish)]},
          {"prompt_ms", generated.prompt_ms},
          {"ms_per_token", generated.ms_per_token}};
}

}  // namespace ferry::language
