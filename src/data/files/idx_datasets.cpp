#include <filesystem>

#include "base/format.hpp"
#include "data/files/labelled_files.hpp"
#include "io/arrays/idx.hpp"

namespace ferry {
namespace {

OpenedData read_images(const IdxPaths& train_paths, const IdxPaths& test_paths) {
  const DataOptions options = {.task = TaskKind::classification};
  Part train = open_idx_part(train_paths, options.task);
  return LabelledFiles(std::move(train), open_idx_part(test_paths, options.task), options).opened();
}

}  // namespace

TrainAndTest idx_images(const std::string& folder) {
  const IdxPaths train = find_idx_files(folder, {Split::train});
  const OpenedData data = read_images(train, find_idx_files(folder, {Split::test}));
  return {data.train, data.test};
}

TrainAndTest idx_images(const std::string& train_folder, const std::string& test_folder) {
  const IdxPaths train = find_idx_files(train_folder, {Split::train, Split::unnamed});
  const OpenedData data =
      read_images(train, find_idx_files(test_folder, {Split::test, Split::unnamed, Split::train}));
  return {data.train, data.test};
}

std::string fashion_mnist_folder() {
  constexpr const char* folder = "/usr/share/datasets/fashion-mnist";
  std::error_code unreadable;
  if (std::filesystem::exists(folder, unreadable)) return folder;
  throw FileError(fmt::format(
      "Fashion-MNIST is not in {}. Install it with `apt-get install dataset-fashion-mnist`, or "
      "name a folder that holds its four files.",
      folder));
}

TrainAndTest fashion_mnist() { return fashion_mnist(fashion_mnist_folder()); }

TrainAndTest fashion_mnist(const std::string& folder) {
  const auto read = [&](Split split) {
    const IdxPaths paths = find_idx_files(folder, {split});
    const Tensor images = read_idx(paths.images), labels = read_idx(paths.labels);
    if (images.rank() != 3 || images.size(1) != 28 || images.size(2) != 28) {
      throw FileError(fmt::format("{} is not Fashion-MNIST's: expected [n, 28, 28], found {}.",
                                  paths.images, images.shape()));
    }
    try {
      return Dataset::of_images(images, labels, {"0", "1", "2", "3", "4", "5", "6", "7", "8", "9"});
    } catch (const Error& error) {
      throw FileError(
          fmt::format("{} does not label {}. {}", paths.labels, paths.images, error.what()));
    }
  };
  return {read(Split::train), read(Split::test)};
}

}  // namespace ferry
