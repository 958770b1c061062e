#pragma once

// What the command and the C API share about language models.

#include "base/json.hpp"
#include "ferry/generation.hpp"

namespace ferry::language {

/// From the words of --device, --dtype and --quantize. The last two may be empty.
LanguageModelOptions model_options(const std::string& device, const std::string& dtype,
                                   const std::string& quantize);

core::Json json_of(const GeneratedText& generated);

}  // namespace ferry::language
