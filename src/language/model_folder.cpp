// A language model from its files.

#include "language/model_folder.hpp"

#include <future>

#include "base/format.hpp"
#include "ferry/lora.hpp"
#include "io/weights/shard_index.hpp"
#include "language/families/families.hpp"
#include "language/weights_digest.hpp"
#include "saving/adapters.hpp"
#include "text/tokenizer/config.hpp"

namespace ferry {
namespace {

using namespace language;

constexpr const char* base_setting = "base_model_name_or_path";

/// The file of weights or the index of its shards, with all of them fetched.
std::string weights_path(const ModelFiles& files, const std::string& name) {
  if (const std::optional<std::string> whole = files.find(weights_file)) return *whole;
  const std::optional<std::string> index = files.find(index_file);
  if (!index) {
    try {
      return files.path(weights_file);
    } catch (const FileError& error) {
      throw FileError(
          fmt::format("{} ferry reads safetensors, and not PyTorch's pickles, so {} "
                      "must have those.",
                      error.what(), name));
    }
  }
  for (const auto& [shard, tensors] : parse_shard_index(*index, map_file(*index).view))
    files.path(shard);
  return *index;
}

bool fetch_tokenizer(const ModelFiles& files) {
  if (!files.find(tokenizer_files[0])) return false;
  for (const char* name : tokenizer_files) files.find(name);
  return true;
}

/// Empty if there is none.
std::string chat_template_in(const ModelFiles& files) {
  for (const char* name : tokenizer_files) files.find(name);
  return text::read_config(files.folder()).chat_template.value_or(text::TemplateSource()).text;
}

void check_tokenizer(const Origin& origin, const ModelFiles& outer, const std::string& prompt) {
  const Tokenizer& tokenizer = origin.tokenizer.value();
  if (tokenizer.encode(prompt) != tokenizer.encode(prompt, {.parse_special = true})) {
    throw FileError(fmt::format("{}: ferry does not support a default prompt with control tokens.",
                                origin.name));
  }
  if (outer.folder() == origin.tokenizer_folder) return;
  if (const std::string own = chat_template_in(outer); own.empty() || own == origin.chat_template)
    return;
  throw FileError(
      fmt::format("{} has a chat template of its own, but no tokenizer.json. Add that file; its "
                  "base has one in {}.",
                  origin.name, origin.tokenizer_folder));
}

/// `outer` may be an adapter's files, whose tokenizer and sentence head then come first.
LanguageModel read_model(const ModelFiles& files, const ModelFiles& outer, const std::string& name,
                         const LanguageModelOptions& options) {
  const auto origin =
      std::make_shared<Origin>(Origin{name, SettingsFile::read(files.path(config_file))});
  origin->folder = files.folder();
  const Architecture architecture = architecture_of(origin->config);
  if (architecture.head == Head::next_token) {
    if (const auto path = files.find(generation_file))
      origin->generation = SettingsFile::read(*path);
  }
  const ModelFiles& tokenizing = outer.find(tokenizer_files[0]) ? outer : files;
  const ModelFiles& pooling = outer.find(sentence_modules) ? outer : files;
  origin->sentences_folder = pooling.folder();
  std::future<Tokenizer> tokenizer;
  if (fetch_tokenizer(tokenizing)) {
    origin->tokenizer_folder = tokenizing.folder();
    tokenizer = std::async(std::launch::async, load_tokenizer, tokenizing.folder());
  }
  origin->weights = weights_path(files, name);
  Weights weights(origin->weights, options);
  std::unique_ptr<Transformer> network =
      architecture.make(origin->config, architecture.head, weights);
  network->sentences = read_sentence_head(pooling, tokenizing, weights.device());
  if (tokenizer.valid()) {
    origin->tokenizer = tokenizer.get();
    origin->chat_template = chat_template_in(tokenizing);
    check_tokenizer(*origin, outer, network->sentences.prompt);
  }
  network->origin = origin;
  return LanguageParts::model(std::move(network));
}

ModelFiles base_of(const SettingsFile& adapter, const FetchOptions& fetch) {
  const std::string name = adapter.word(base_setting);
  const std::string revision = adapter.word("revision", "main");
  try {
    return ModelFiles(name, {revision, fetch.on_progress});
  } catch (const FileError& error) {
    throw FileError(
        fmt::format("{} {} names it as {}.", error.what(), adapter.source(), base_setting));
  }
}

}  // namespace

LanguageModel load_language_model(const std::string& folder_or_name,
                                  const LanguageModelOptions& options) {
  const ModelFiles files(folder_or_name, options.fetch);
  const std::optional<std::string> adapter = files.find(adapter_config);
  if (!adapter) return read_model(files, files, folder_or_name, options);

  const SettingsFile config = SettingsFile::read(*adapter);
  const AdapterBase recorded = recorded_base(files.path(adapter_weights));
  const bool holds_base =
      files.find(config_file) && (files.find(weights_file) || files.find(index_file));
  const ModelFiles base = holds_base ? files : base_of(config, options.fetch);
  if (base.folder() != files.folder() && base.find(adapter_config))
    config.refuse(base_setting, "That is an adapter too. Merge it first.");
  const LanguageModel model = read_model(base, files, folder_or_name, options);
  // Whoever names another base in the config has chosen it.
  const bool is_as_recorded = holds_base || (config.word(base_setting) == recorded.name &&
                                             config.word("revision", "") == recorded.revision);
  if (!recorded.digest.empty() && is_as_recorded &&
      recorded.digest != weights_digest(LanguageParts::of(model).origin->weights)) {
    throw FileError(fmt::format(
        "The adapter {} was trained over other weights than those in {}. {}", folder_or_name,
        base.folder(),
        holds_base ? "Move that model, which may have it merged in already, to a folder of its own."
                   : fmt::format("Name a copy of its own base as {} in {}.", base_setting,
                                 config.source())));
  }
  return with_adapter(model, files.folder());
}

LanguageModel random_language_model(const std::string& config,
                                    const LanguageModelOptions& options) {
  const auto origin =
      std::make_shared<Origin>(Origin{"The model", SettingsFile::parse("The config", config)});
  const Architecture architecture = architecture_of(origin->config);
  const std::string stored = origin->config.word("dtype", origin->config.word("torch_dtype", ""));
  Weights weights(stored == "bfloat16"  ? DType::bf16
                  : stored == "float16" ? DType::f16
                                        : DType::f32,
                  options);
  std::unique_ptr<Transformer> network =
      architecture.make(origin->config, architecture.head, weights);
  network->origin = origin;
  return LanguageParts::model(std::move(network));
}

}  // namespace ferry
