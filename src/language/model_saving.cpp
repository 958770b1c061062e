// A language model to files that Transformers reads.

#include <filesystem>
#include <set>

#include "base/format.hpp"
#include "descriptions/networks.hpp"
#include "ferry/lora.hpp"
#include "ferry/views.hpp"
#include "io/bytes.hpp"
#include "io/text_file.hpp"
#include "language/model_folder.hpp"
#include "language/transformer.hpp"
#include "nn/adapting/layers_of.hpp"
#include "nn/layer_support.hpp"
#include "saving/adapters.hpp"

namespace ferry {
namespace {

namespace fs = std::filesystem;
using namespace language;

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

void save_language_model(const LanguageModel& model, const std::string& folder) {
  const fs::path to = folder;
  if (fs::exists(to / adapter_config)) {
    throw FileError(folder +
                    " holds an adapter, which would then be applied a second time. "
                    "Name another folder.");
  }
  if (holds_trained_network(to / weights_file))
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
  std::set<std::string> stale = {generation_file, sentence_modules, sentence_transformer_file,
                                 sentence_model_file};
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
