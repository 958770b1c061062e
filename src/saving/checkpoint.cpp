// A checkpoint is a safetensors file. Version 1 holds:
//
//   model.PATH, optimiser.PATH   as `save` names them; optimiser.rule is optional
//   random.host, random.device   i64: the positions of the CPU's stream and of the optimiser's
//   loader                       i64 [4]: epoch, batch, key, and an epoch's batches; optional
//
// Its metadata has "ferry.checkpoint", the version, and "note.NAME" for each note. A change that an
// older ferry would misread needs a new version, and a fixture of it in the tests.

#include "ferry/checkpoint.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "ferry/parameters.hpp"
#include "io/weights/safetensors.hpp"
#include "saving/saving.hpp"
#include "tensor/ops/random.hpp"

namespace ferry {
namespace {

using detail::Fields;

constexpr int version = 1;
constexpr const char* version_key = "ferry.checkpoint";
constexpr std::string_view note_prefix = "note.";

/// Checks the version too.
Metadata notes_in(const Metadata& metadata, const std::string& path) {
  const auto entry = metadata.find(version_key);
  if (entry == metadata.end()) {
    throw FileError(path + " is not a checkpoint, though it may hold a model's weights.");
  }
  if (entry->second != std::to_string(version)) {
    throw FileError(fmt::format(
        "{} is a checkpoint of version {}, but ferry {} reads only version {}. Use a newer ferry.",
        path, entry->second, FERRY_VERSION, version));
  }
  Metadata notes;
  for (const auto& [key, text] : metadata) {
    if (key.starts_with(note_prefix)) notes[key.substr(note_prefix.size())] = text;
  }
  return notes;
}

/// What a checkpoint holds, as one model. It refers to the cells of the run.
class Contents {
 public:
  Contents(const Fields& model, const Optimiser& optimiser, const DataLoader* loader)
      : model_(model),
        optimiser_(optimiser),
        host_random_({random_position(Device())}, {}),
        device_random_({random_position(get_device(optimiser_))}, {}) {
    if (loader == nullptr) return;
    const LoaderPosition at = loader->position();
    loader_ = Tensor({at.epoch, at.batch, static_cast<int64_t>(at.key), loader->size()}, {4});
  }

  /// On the CPU the two streams are one. It goes on from the device's, which dropout draws from.
  void restore_random_streams() const {
    set_random_position(Device(), host_random_.item<int64_t>());
    set_random_position(get_device(optimiser_), device_random_.item<int64_t>());
  }

  void ferry_fields(Fields& fields, const std::string& /*path*/) {
    const auto in_model = [](const std::string& path) {
      return path.empty() ? "model" : "model." + path;
    };
    // An optimiser within the model is added whole, so that it is still known for one.
    for (const Module& module : model_.modules()) {
      if (!module.is<Optimiser>()) continue;
      fields.add(in_model(module.path), const_cast<Optimiser&>(module.as<Optimiser>()));
    }
    for (const detail::Field& field : model_.list()) {
      if (field.module >= 0 && model_.modules()[field.module].is<Optimiser>()) continue;
      const std::string path = in_model(field.path);
      if (field.param != nullptr) fields.add(path, *field.param);
      if (field.state != nullptr) fields.add(path, *field.state);
      if (field.tensor != nullptr) fields.add(path, *field.tensor);
      if (!field.former) continue;
      detail::FormerLeaf& former = fields.last().former.emplace(*field.former);
      if (!former.path.empty()) former.path = in_model(former.path);
    }
    fields.add("optimiser", optimiser_);
    fields.add("random.host", host_random_);
    fields.add("random.device", device_random_);
    fields.add("loader", loader_);
  }

 private:
  const Fields& model_;
  Optimiser optimiser_;
  Tensor host_random_, device_random_, loader_;
};

/// Throws unless the loader can go on from there.
LoaderPosition position_for(const DataLoader& loader, const NamedTensors& tensors,
                            const std::string& path) {
  const auto entry = tensors.find("loader");
  if (entry == tensors.end()) throw FileError(path + " was saved without a loader.");
  if (entry->second.shape() != Shape{4} || entry->second.dtype() != DType::i64) {
    throw FileError(path + " is corrupt: its loader is not i64 [4].");
  }
  const std::vector<int64_t> numbers = entry->second.to_vector<int64_t>();
  const LoaderPosition at = {numbers[0], numbers[1], static_cast<uint64_t>(numbers[2])};
  const int64_t batches = numbers[3];
  if (at.epoch < 0 || at.epoch == INT64_MAX || at.batch < 0 ||
      at.batch >= std::max<int64_t>(batches, 1)) {
    throw FileError(fmt::format("{} is corrupt: its loader is at batch {} of {}, in epoch {}.",
                                path, at.batch, batches, at.epoch));
  }
  if (at.batch > 0 && batches != loader.size()) {
    throw FileError(fmt::format(
        "{} was saved within an epoch of {} batches, but this loader has {}. Use the same data and "
        "batch size.",
        path, batches, loader.size()));
  }
  return at;
}

}  // namespace

void detail::save_checkpoint(const Fields& model, const Optimiser& optimiser,
                             const DataLoader* loader, const std::string& path,
                             const Metadata& notes) {
  Metadata metadata = {{version_key, std::to_string(version)}};
  for (const auto& [name, text] : notes) metadata[std::string(note_prefix) + name] = text;
  Contents contents(model, optimiser, loader);
  save(Fields(contents), path, metadata);
}

Metadata detail::load_checkpoint(const Fields& model, const Optimiser& optimiser,
                                 DataLoader* loader, const std::string& path) {
  SafetensorsFile file = read_safetensors_file(path);
  Metadata notes = notes_in(file.metadata, path);
  LoaderPosition position;
  if (loader != nullptr) position = position_for(*loader, file.tensors, path);
  file.tensors.erase("loader");

  Contents contents(model, optimiser, nullptr);
  load_values(Fields(contents), std::move(file.tensors), path);
  contents.restore_random_streams();
  if (loader != nullptr) loader->set_position(position);
  return notes;
}

Metadata read_checkpoint_notes(const std::string& path) {
  return notes_in(read_safetensors_metadata(path), path);
}

}  // namespace ferry
