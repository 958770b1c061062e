#include "data/files/readable_inputs.hpp"

#include <map>

#include "data/dataset_internals.hpp"
#include "data/files/folders.hpp"
#include "ferry/indexing.hpp"
#include "io/tables/csv_faults.hpp"
#include "platform/forks.hpp"

namespace ferry {
namespace {

std::optional<Dataset> open_some(const std::vector<std::string>& paths,
                                 const Preprocessing& preprocessing,
                                 std::vector<std::string>& faults) {
  try {
    return open_inputs(paths, preprocessing);
  } catch (const FileError& error) {
    if (paths.size() == 1) {
      const auto* table = dynamic_cast<const TableError*>(&error);
      if (table == nullptr) faults.emplace_back(error.what());
      if (table != nullptr) faults.insert(faults.end(), table->faults.begin(), table->faults.end());
      return {};
    }
  }
  std::vector<std::string> sound;
  bool lacks_only_pictures = true;
  for (const std::string& path : paths) {
    if (open_some({path}, preprocessing, faults)) {
      sound.push_back(path);
    } else if (!has_picture_extension(path)) {
      lacks_only_pictures = false;
    }
  }
  if (sound.empty() || !lacks_only_pictures) return {};
  return open_inputs(sound, preprocessing);
}

}  // namespace

struct ReadableInputs::Faults {
  std::mutex mutex;
  std::map<int64_t, std::string> messages;
};

ReadableInputs::ReadableInputs(const std::vector<std::string>& paths,
                               const Preprocessing& preprocessing)
    : faults_(std::make_shared<Faults>()) {
  const std::optional<Dataset> opened = open_some(paths, preprocessing, faults_of_paths_);
  if (!opened) return;
  const auto one = [all = *opened, faults = faults_, shape = preprocessing.shape](int64_t index) {
    try {
      return get_obs(all, index);
    } catch (const FileError& error) {
      const core::Lock lock(faults->mutex);
      faults->messages[index] = error.what();
    }
    return Batch{zeros(shape)};
  };
  detail::Samples samples = DatasetInternals::samples(*opened);
  samples.one = one;
  if (samples.many) {
    samples.many = [many = samples.many, one](const std::vector<int64_t>& indices) {
      try {
        return many(indices);
      } catch (const FileError&) {
        std::vector<Tensor> rows;
        rows.reserve(indices.size());
        for (const int64_t index : indices) rows.push_back(one(index).x);
        return Batch{stack(rows, 0)};
      }
    };
  }
  dataset_ = DatasetInternals::make(std::move(samples), {});
}

std::optional<std::string> ReadableInputs::fault_of(int64_t index) const {
  const core::Lock lock(faults_->mutex);
  const auto found = faults_->messages.find(index);
  if (found == faults_->messages.end()) return {};
  return found->second;
}

}  // namespace ferry
