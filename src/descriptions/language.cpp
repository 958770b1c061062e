#include "descriptions/language.hpp"

#include "base/format.hpp"
#include "descriptions/training.hpp"

namespace ferry::language {
namespace {

std::optional<Quantization> chosen_quantization(const std::string& name) {
  if (name.empty()) return {};
  if (name == "q8") return Quantization::q8;
  if (name == "q4") return Quantization::q4;
  throw Error(fmt::format("Expected q8 or q4 to quantize, found '{}'.", name));
}

}  // namespace

LanguageModelOptions model_options(const std::string& device, const std::string& dtype,
                                   const std::string& quantize) {
  return {runs::chosen_device(device), runs::chosen_dtype(dtype), chosen_quantization(quantize)};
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
