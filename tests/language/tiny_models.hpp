#pragma once

// The models of fixtures/make_language_models.py, and what Transformers made of them.

#include <ferry/generation.hpp>
#include <ferry/text_encoder.hpp>

#include "base/json.hpp"
#include "support/comparing.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {

using core::Json;
using Ids = std::vector<int64_t>;

constexpr const char* decoders[] = {"llama", "mistral", "qwen2", "qwen3", "gpt2"};

inline std::string folder_of(const std::string& name) {
  return beside_program("fixtures/language/" + name);
}

inline LanguageModel tiny(const std::string& name, const Device& device = {}) {
  return load_language_model(folder_of(name), {.device = device, .dtype = DType::f32});
}

inline Tensor expected(const std::string& name) {
  return read_safetensors(folder_of("expected.safetensors")).at(name);
}

inline Ids prompt() { return expected("ids").to_vector<int64_t>(); }

inline Tensor last_three(const Tensor& logits) { return slice(logits, 1, {.start = -3}); }

/// A copy of a model's folder, to be changed.
class Altered : public Scratch {
 public:
  explicit Altered(const std::string& name) {
    std::filesystem::copy(folder_of(name), folder(), std::filesystem::copy_options::recursive);
  }

  void set(const std::string& file, const Json& settings) const {
    Json json = Json::parse(contents_of(path(file)));
    json.update(settings);
    write(file, json.dump());
  }

  LanguageModel load() const { return load_language_model(folder(), {.device = Device()}); }
};

}  // namespace ferry::testing
