#include "descriptions/language.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/interruption.hpp"
#include "ferry/text_encoder.hpp"
#include "language/messages.hpp"
#include "language/transformer.hpp"
#include "options.hpp"
#include "status.hpp"
#include "tensors.hpp"

using namespace ferry;
using c::attempt;
using c::attempt_computing;
using c::not_null;
using c::object_of;
using c::read_argument;
using core::Json;

struct ferry_language_model {
  LanguageModel model;
  TextEncoder encoder;
  std::optional<TextGenerator> generator;
  std::string description;
};

namespace {

GenerateOptions options_in(const SettingsFile& request) {
  const auto number = [&](const char* name) {
    return request.has(name) ? std::optional(request.number(name)) : std::nullopt;
  };
  const auto whole = [&](const char* name) -> std::optional<uint64_t> {
    if (!request.has(name)) return {};
    if (!request.json()[name].is_number_unsigned()) request.refuse(name, "It is a whole number.");
    return request.json()[name].get<uint64_t>();
  };
  const auto count = [&](const char* name) -> std::optional<int64_t> {
    const std::optional<uint64_t> given = whole(name);
    if (!given) return {};
    return std::min<uint64_t>(*given, INT64_MAX);
  };
  return {.max_tokens = count("max_tokens"),
          .temperature = number("temperature"),
          .top_k = count("top_k"),
          .top_p = number("top_p"),
          .min_p = number("min_p"),
          .repetition_penalty = number("repetition_penalty"),
          .seed = whole("seed"),
          .stop = request.words("stop")};
}

std::vector<std::vector<int64_t>> prompts_in(const SettingsFile& request,
                                             const LanguageModel& model) {
  const Tokenizer& tokenizer = model.tokenizer();
  if (std::ranges::count(
          std::array{request.has("prompt"), request.has("prompts"), request.has("messages")},
          true) != 1)
    throw Error("The request: expected one of `prompt`, `prompts` and `messages`.");
  const bool is_raw = request.flag(
      "raw", !request.has("messages") && !request.has("system") && !tokenizer.has_chat_template());
  for (const char* member : {"system", "messages"}) {
    if (is_raw && request.has(member)) request.refuse(member, "It does not go with `raw`.");
  }
  const auto chat = [&](std::vector<ChatMessage> messages) {
    if (request.has("system"))
      messages.insert(messages.begin(), {"system", request.word("system")});
    return tokenizer.encode_chat(messages);
  };
  if (request.has("messages")) return {chat(language::messages_in(request, model))};
  std::vector<std::vector<int64_t>> prompts;
  for (const std::string& text :
       request.has("prompt") ? std::vector{request.word("prompt")} : request.words("prompts"))
    prompts.push_back(is_raw ? tokenizer.encode(text) : chat({{"user", text}}));
  return prompts;
}

struct Request {
  GenerateOptions options;
  std::vector<std::vector<int64_t>> prompts;
  bool is_list;
};

LanguageModelOptions model_options_in(const char* text) {
  const SettingsFile given = object_of("The options", text != nullptr ? text : "{}",
                                       {"device", "dtype", "quantize", "revision"});
  LanguageModelOptions options = language::model_options(
      given.word("device", "auto"), given.word("dtype", ""), given.word("quantize", ""));
  options.fetch.revision = given.word("revision", "main");
  return options;
}

Request request_in(const char* text, const LanguageModel& model) {
  const SettingsFile given =
      object_of("The request", text,
                {"prompt", "prompts", "messages", "system", "raw", "max_tokens", "temperature",
                 "top_k", "top_p", "min_p", "repetition_penalty", "seed", "stop"});
  return {options_in(given), prompts_in(given, model), given.has("prompts")};
}

std::array<Tensor, 1> embedded(const ferry_language_model* model, const char* const* texts,
                               size_t count) {
  return {not_null(model, "model")->encoder.embed(c::texts_in(texts, count, "texts"))};
}

}  // namespace

ferry_status ferry_language_model_load(const char* folder_or_name, const char* options,
                                       ferry_language_model** model) {
  return attempt_computing([&] {
    not_null(model, "model");
    LanguageModelOptions loading = read_argument([&] { return model_options_in(options); });
    loading.fetch.on_progress = [](const FetchProgress&) { core::stop_if_interrupted(); };
    const LanguageModel loaded =
        load_language_model(not_null(folder_or_name, "folder_or_name"), loading);
    std::optional<TextGenerator> generator;
    if (language::LanguageParts::of(loaded).facts.head == language::Head::next_token)
      generator.emplace(loaded);
    const Json description = {{"device", loaded.device().name()},
                              {"dtype", to_string(loaded.dtype())},
                              {"context_length", loaded.context_length()},
                              {"vocabulary_size", loaded.vocabulary_size()}};
    *model = new ferry_language_model{loaded, TextEncoder(loaded), generator,
                                      core::to_text(description)};
  });
}

void ferry_language_model_free(ferry_language_model* model) { delete model; }

ferry_status ferry_language_model_describe(const ferry_language_model* model, const char** json) {
  return attempt([&] { *not_null(json, "json") = not_null(model, "model")->description.c_str(); });
}

ferry_status ferry_generate(const ferry_language_model* model, const char* request,
                            ferry_text_handler handler, void* context, const char** result) {
  return attempt_computing([&] {
    not_null(result, "result");
    language::require_decoder(not_null(model, "model")->model, "generate text");
    // So that a missing one is a fault of the files, and not of the request.
    model->model.tokenizer();
    Request given =
        read_argument([&] { return request_in(not_null(request, "request"), model->model); });
    GenerateOptions& options = given.options;
    bool is_cancelled = false;
    const auto hand = [&](size_t prompt, std::string_view text) {
      is_cancelled |= handler(prompt, std::string(text).c_str(), text.size(), context) != 0;
      return is_cancelled;
    };
    if (handler != nullptr) options.on_text = hand;
    options.should_stop = [&] {
      core::stop_if_interrupted();
      return handler != nullptr && (is_cancelled || hand(0, ""));
    };
    Json results = Json::array();
    for (const GeneratedText& one : model->generator.value().generate(given.prompts, options))
      results.push_back(language::json_of(one));
    thread_local std::string text;
    text = core::to_text(given.is_list ? results : results[0]);
    *result = text.c_str();
  });
}

ferry_status ferry_embed(const ferry_language_model* model, const char* const* texts, size_t count,
                         DLManagedTensor** embeddings) {
  return attempt_computing([&] {
    not_null(embeddings, "embeddings");
    c::hand_over(embedded(model, texts, count), Device(), embeddings);
  });
}

ferry_status ferry_embed_versioned(const ferry_language_model* model, const char* const* texts,
                                   size_t count, DLManagedTensorVersioned** embeddings) {
  return attempt_computing([&] {
    not_null(embeddings, "embeddings");
    c::hand_over(embedded(model, texts, count), Device(), nullptr, embeddings);
  });
}
