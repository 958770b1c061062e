// A language model from its files, and back to them.

#include <filesystem>
#include <future>
#include <set>

#include "base/format.hpp"
#include "descriptions/networks.hpp"
#include "ferry/lora.hpp"
#include "ferry/views.hpp"
#include "io/text_file.hpp"
#include "io/weights/shard_index.hpp"
#include "language/families/families.hpp"
#include "language/weights_digest.hpp"
#include "nn/adapting/layers_of.hpp"
#include "nn/layer_support.hpp"
#include "saving/adapters.hpp"
#include "text/tokenizer/config.hpp"

namespace ferry {
namespace {

namespace fs = std::filesystem;
using namespace language;

constexpr const char* base_setting = "base_model_name_or_path";
constexpr const char* config_file = "config.json";
constexpr const char* generation_file = "generation_config.json";
constexpr const char* weights_file = "model.safetensors";
constexpr const char* index_file = "model.safetensors.index.json";
constexpr const char* tokenizer_files[] = {"tokenizer.json", "tokenizer_config.json",
                                           "special_tokens_map.json", "chat_template.jinja"};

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
      fmt::format("{} has a chat template of its own, but no tokenizer.json. Copy that into it, "
                  "with the rest of its tokenizer's files, from {}.",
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

bool holds_trained_network(const fs::path& file) try {
  return fs::exists(file) && models::Blueprint::from(read_safetensors_metadata(file), file);
} catch (const FileError&) {
  return false;
}

void write_text(const fs::path& path, std::string_view text) {
  make_folders(path.parent_path());
  write_text_file(path, text);
}

/// By their files, and as Transformers stores them.
std::map<std::string, NamedTensors> stored_tensors(const LanguageModel& model, bool& is_tied) {
  const Fields fields(model);
  NamedTensors tensors;
  for (const detail::Field& field : fields.list()) {
    if (field.param != nullptr) tensors[field.path] = *field.param;
  }
  const auto restore = [&](const std::string& path, const auto& layer) {
    if (layer.quantized) tensors[path + ".weight"] = layer.quantized->dequantized().to(Device());
  };
  const auto cell_of = [](const auto& layer) -> TensorCell {
    if (layer.quantized) return layer.quantized->codes;
    return layer.weight;
  };
  const Transformer& network = LanguageParts::of(model);
  for (const auto& [path, layer] : layers_of<Embedding>(fields)) restore(path, *layer);
  for (const auto& [path, layer] : layers_of<Dense>(fields)) {
    if (cell_of(*layer).is_same_as(cell_of(network.tokens()))) {
      is_tied = true;
      tensors.erase(path + ".weight");
      continue;
    }
    restore(path, *layer);
    for (const std::string& name : network.facts.transposed) {
      if (is_named(path, name)) tensors[path + ".weight"] = transpose(tensors[path + ".weight"]);
    }
  }
  std::map<std::string, NamedTensors> files;
  for (const auto& [path, tensor] : tensors) {
    const size_t name = path.rfind('/') + 1;
    files[path.substr(0, name) + weights_file][path.substr(name)] = tensor;
  }
  return files;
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

void save_language_model(const LanguageModel& model, const std::string& folder) {
  const fs::path to = folder;
  if (fs::exists(to / adapter_config)) {
    throw FileError(folder +
                    " holds an adapter, which would then be applied a second time. "
                    "Name another folder.");
  }
  if (const fs::path earlier = to / weights_file; holds_trained_network(earlier))
    throw FileError(folder + " holds a run's model, which would be lost. Name another folder.");
  const Transformer& network = LanguageParts::of(model);
  const Origin& origin = *network.origin;
  bool is_tied = false;
  const auto files = stored_tensors(with_merged_lora(model), is_tied);
  core::Json config = origin.config.json();
  if (network.facts.head == Head::next_token) config["tie_word_embeddings"] = is_tied;
  config.erase("torch_dtype");
  config["dtype"] = model.dtype() == DType::bf16
                        ? "bfloat16"
                        : fmt::format("float{}", 8 * size_of(model.dtype()));
  write_text(to / config_file, core::to_text(config) + "\n");
  // Another model's, which would be read as this one's.
  std::set<std::string> stale = {generation_file, index_file, sentence_modules,
                                 sentence_transformer_file, sentence_model_file};
  if (origin.tokenizer) stale.insert(std::begin(tokenizer_files), std::end(tokenizer_files));
  const auto write = [&](const std::string& name, std::string_view text) {
    write_text(to / name, text);
    stale.erase(name);
  };
  if (origin.generation) write(generation_file, core::to_text(origin.generation->json()) + "\n");
  for (const char* name : tokenizer_files) {
    const fs::path from = fs::path(origin.tokenizer_folder) / name;
    if (origin.tokenizer && fs::exists(from)) write(name, map_file(from).view);
  }
  for (const std::string& name : network.sentences.files)
    write(name, map_file(fs::path(origin.sentences_folder) / name).view);
  for (const auto& [name, tensors] : files) write_safetensors(to / name, tensors);
  for (const std::string& name : stale) fs::remove(to / name);
}

}  // namespace ferry
