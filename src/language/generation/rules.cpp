#include "language/generation/rules.hpp"

#include <fmt/format.h>

#include <cmath>

#include "io/text.hpp"

namespace ferry::language {
namespace {

using core::Json;

void require(bool holds, const char* name, const char* expectation, double value) {
  if (!holds) throw Error(fmt::format("{}: expected {}, found {}.", name, expectation, value));
}

Sampling sampling_from(const GenerateOptions& options, const SettingsFile& settings) {
  const bool usually_samples = settings.flag("do_sample", false);
  const bool samples = usually_samples || options.top_k || options.top_p || options.min_p;
  // Transformers leaves its own default of 50 out of the file.
  const double usual_k = std::min(settings.number("top_k", usually_samples ? 50 : 0), 0x1p30);
  const Sampling s = {options.repetition_penalty.value_or(settings.number("repetition_penalty", 1)),
                      options.temperature.value_or(samples ? settings.number("temperature", 1) : 0),
                      options.top_k.value_or(static_cast<int64_t>(usual_k)),
                      options.top_p.value_or(settings.number("top_p", 1)),
                      options.min_p.value_or(settings.number("min_p", 0))};
  require(s.repetition_penalty > 0 && std::isfinite(s.repetition_penalty), "repetition_penalty",
          "a number above 0", s.repetition_penalty);
  require(s.temperature >= 0 && std::isfinite(s.temperature), "temperature", "a number from 0",
          s.temperature);
  require(s.top_k >= 0, "top_k", "a whole number from 0", s.top_k);
  require(s.top_p >= 0 && s.top_p <= 1, "top_p", "a number from 0 to 1", s.top_p);
  require(s.min_p >= 0 && s.min_p <= 1, "min_p", "a number from 0 to 1", s.min_p);
  if (s.temperature == 0) return {.repetition_penalty = s.repetition_penalty};
  settings.require(
      {{"typical_p", 1}, {"epsilon_cutoff", 0}, {"eta_cutoff", 0}, {"top_h", nullptr}});
  return s;
}

std::vector<std::string> stops_from(const GenerateOptions& options, const SettingsFile& settings) {
  std::vector<std::string> stops = options.stop;
  if (stops.empty() && settings.has("stop_strings")) {
    const Json& given = settings.json()["stop_strings"];
    for (const Json& stop : given.is_array() ? given : Json::array({given})) {
      if (!stop.is_string()) settings.refuse("stop_strings");
      stops.push_back(stop);
    }
  }
  for (const std::string& stop : stops) {
    std::string copy;
    if (stop.empty() || !to_utf8(stop, "UTF-8", copy))
      throw Error("stop: expected texts in UTF-8 that are not empty.");
  }
  return stops;
}

}  // namespace

Rules rules_from(const GenerateOptions& options, const SettingsFile& settings) {
  settings.require({{"num_beams", 1},
                    {"num_return_sequences", 1},
                    {"penalty_alpha", 0},
                    {"dola_layers", nullptr},
                    {"guidance_scale", 1},
                    {"min_length", 0},
                    {"min_new_tokens", 0},
                    {"max_time", nullptr},
                    {"no_repeat_ngram_size", 0},
                    {"encoder_no_repeat_ngram_size", 0},
                    {"encoder_repetition_penalty", 1},
                    {"exponential_decay_length_penalty", nullptr},
                    {"bad_words_ids", nullptr},
                    {"force_words_ids", nullptr},
                    {"constraints", nullptr},
                    {"sequence_bias", nullptr},
                    {"suppress_tokens", Json::array()},
                    {"begin_suppress_tokens", Json::array()},
                    {"forced_bos_token_id", nullptr},
                    {"forced_eos_token_id", nullptr},
                    {"token_healing", false},
                    {"watermarking_config", nullptr}});
  constexpr int64_t usual_tokens = 512, no_limit = int64_t{1} << 40;
  // Old files spell out Transformers' default of 20, which no one chose.
  const bool has_length = !options.max_tokens && !settings.has("max_new_tokens") &&
                          settings.count("max_length", 20) != 20;
  const int64_t tokens = options.max_tokens.value_or(
      settings.count("max_new_tokens", has_length ? no_limit : usual_tokens));
  require(tokens >= 1, "max_tokens", "a whole number from 1", tokens);
  return {sampling_from(options, settings), std::min(tokens, no_limit),
          has_length ? settings.count("max_length") : no_limit, settings.ids("eos_token_id"),
          stops_from(options, settings)};
}

}  // namespace ferry::language
