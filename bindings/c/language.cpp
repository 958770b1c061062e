#include "descriptions/language.hpp"

#include <dlpack/dlpack.h>

#include <algorithm>

#include "ferry/dlpack.hpp"
#include "ferry/text_encoder.hpp"
#include "language/messages.hpp"
#include "language/transformer.hpp"
#include "status.hpp"

using namespace ferry;
using c::attempt;
using c::not_null;
using core::Json;

struct ferry_language_model {
  LanguageModel model;
  TextEncoder encoder;
  std::optional<TextGenerator> generator;
};

namespace {

/// A member that is misspelt must not go unnoticed.
SettingsFile object_of(const char* name, const char* text,
                       std::initializer_list<std::string_view> members) {
  SettingsFile object = SettingsFile::parse(name, text);
  for (const auto& [member, value] : object.json().items()) {
    if (std::ranges::count(members, member) == 0)
      object.refuse(member, fmt::format("It takes {}.", fmt::join(members, ", ")));
  }
  return object;
}

std::vector<std::string> texts_in(const SettingsFile& request, const char* name) {
  if (!request.has(name)) return {};
  const Json& list = request.json()[name];
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_string))
    request.refuse(name, "It takes a list of strings.");
  return list;
}

GenerateOptions options_in(const SettingsFile& request) {
  const auto number = [&](const char* name) {
    return request.has(name) ? std::optional(request.number(name)) : std::nullopt;
  };
  const auto whole = [&](const char* name) -> std::optional<uint64_t> {
    if (!request.has(name)) return {};
    if (!request.json()[name].is_number_unsigned()) request.refuse(name, "It is a whole number.");
    return request.json()[name].get<uint64_t>();
  };
  return {.max_tokens = whole("max_tokens"),
          .temperature = number("temperature"),
          .top_k = whole("top_k"),
          .top_p = number("top_p"),
          .min_p = number("min_p"),
          .repetition_penalty = number("repetition_penalty"),
          .seed = whole("seed"),
          .stop = texts_in(request, "stop")};
}

Json answer(const ferry_language_model& held, const SettingsFile& request,
            const GenerateOptions& options) {
  language::require_decoder(held.model, "generate text");
  if (std::ranges::count(
          std::array{request.has("prompt"), request.has("prompts"), request.has("messages")},
          true) != 1)
    throw Error("The request: expected one of `prompt`, `prompts` and `messages`.");
  const TextGenerator& generator = held.generator.value();
  if (request.has("messages"))
    return language::json_of(generator.chat(language::messages_in(request), options));

  const Tokenizer& tokenizer = held.model.tokenizer();
  const bool is_raw = request.flag("raw", !request.has("system") && !tokenizer.has_chat_template());
  if (is_raw && request.has("system")) request.refuse("system", "It does not go with `raw`.");
  std::vector<std::vector<int64_t>> prompts;
  for (const std::string& text :
       request.has("prompt") ? std::vector{request.word("prompt")} : texts_in(request, "prompts")) {
    std::vector<ChatMessage> messages = {{"user", text}};
    if (request.has("system"))
      messages.insert(messages.begin(), {"system", request.word("system")});
    prompts.push_back(is_raw ? tokenizer.encode(text) : tokenizer.encode_chat(messages));
  }
  Json results = Json::array();
  for (const GeneratedText& one : generator.generate(prompts, options))
    results.push_back(language::json_of(one));
  return request.has("prompt") ? results[0] : results;
}

}  // namespace

ferry_status ferry_language_model_load(const char* folder_or_name, const char* options,
                                       ferry_language_model** model) {
  return attempt([&] {
    not_null(model, "model");
    const SettingsFile given = object_of("The options", options != nullptr ? options : "{}",
                                         {"device", "dtype", "quantize", "revision"});
    LanguageModelOptions loading = language::model_options(
        given.word("device", "auto"), given.word("dtype", ""), given.word("quantize", ""));
    loading.fetch.revision = given.word("revision", "main");
    const LanguageModel loaded =
        load_language_model(not_null(folder_or_name, "folder_or_name"), loading);
    std::optional<TextGenerator> generator;
    if (language::LanguageParts::of(loaded).facts.head == language::Head::next_token)
      generator.emplace(loaded);
    *model = new ferry_language_model{loaded, TextEncoder(loaded), generator};
  });
}

void ferry_language_model_free(ferry_language_model* model) { delete model; }

ferry_status ferry_generate(const ferry_language_model* model, const char* request,
                            ferry_text_handler handler, void* context, const char** result) {
  return attempt([&] {
    not_null(result, "result");
    const SettingsFile given =
        object_of("The request", not_null(request, "request"),
                  {"prompt", "prompts", "messages", "system", "raw", "max_tokens", "temperature",
                   "top_k", "top_p", "min_p", "repetition_penalty", "seed", "stop"});
    GenerateOptions options = options_in(given);
    bool is_cancelled = false;
    const auto hand = [&](size_t prompt, std::string_view text) {
      is_cancelled |= handler(prompt, std::string(text).c_str(), text.size(), context) != 0;
      return is_cancelled;
    };
    if (handler != nullptr) {
      options.on_text = hand;
      options.should_stop = [&] { return is_cancelled || hand(0, ""); };
    }
    thread_local std::string text;
    text = core::to_text(answer(*not_null(model, "model"), given, options));
    *result = text.c_str();
  });
}

ferry_status ferry_embed(const ferry_language_model* model, const char* const* texts, size_t count,
                         DLManagedTensor** embeddings) {
  return attempt([&] {
    not_null(embeddings, "embeddings");
    std::vector<std::string> all;
    all.reserve(count);
    for (size_t i = 0; i < count; ++i)
      all.emplace_back(not_null(not_null(texts, "texts")[i], "texts"));
    *embeddings = to_dlpack(not_null(model, "model")->encoder.embed(all));
  });
}
