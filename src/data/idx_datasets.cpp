#include "data/idx_datasets.hpp"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/environment.hpp"
#include "base/format.hpp"
#include "data/idx_folder.hpp"
#include "ferry/dataset.hpp"
#include "formats/idx.hpp"

namespace ferry {
namespace {

struct LabelledImages {
  IdxPaths paths;
  Tensor images;
  std::vector<int64_t> labels;

  /// Channels, height and width.
  Shape image_shape() const {
    return {images.rank() == 4 ? images.size(1) : 1, images.size(-2), images.size(-1)};
  }
};

LabelledImages read_files(const IdxPaths& paths) {
  const Tensor labels = read_idx(paths.labels);
  if (labels.rank() != 1 || is_floating(labels.dtype())) {
    throw FileError(fmt::format("{} does not hold labels: expected integers [n], found {} {}.",
                                paths.labels, labels.dtype(), labels.shape()));
  }
  const Tensor images = read_idx(paths.images);
  if (images.rank() != 3 && images.rank() != 4) {
    throw FileError(fmt::format(
        "{} does not hold images: expected [n, height, width] or [n, channels, height, width], "
        "found {}.",
        paths.images, images.shape()));
  }
  if (images.elements() == 0) {
    throw FileError(
        fmt::format("{} holds no images: its shape is {}.", paths.images, images.shape()));
  }
  if (images.size(0) != labels.size(0)) {
    throw FileError(fmt::format("{} holds {} images, but {} holds {} labels.", paths.images,
                                images.size(0), paths.labels, labels.size(0)));
  }
  return {paths, images, labels.to_vector<int64_t>()};
}

/// `classes` holds the labels that may occur, in ascending order.
Dataset to_dataset(const LabelledImages& files, const std::vector<int64_t>& classes) {
  std::vector<int64_t> indices;
  for (const int64_t label : files.labels) {
    const auto found = std::lower_bound(classes.begin(), classes.end(), label);
    if (found == classes.end() || *found != label) {
      throw FileError(fmt::format("{}, sample {}: expected a label from {} to {}, found {}.",
                                  files.paths.labels, indices.size(), classes.front(),
                                  classes.back(), label));
    }
    indices.push_back(found - classes.begin());
  }
  std::vector<std::string> names;
  names.reserve(classes.size());
  for (const int64_t label : classes) names.push_back(std::to_string(label));
  return Dataset::of_images(files.images, Tensor(indices, {indices.size()}), names);
}

TrainAndTest read_images(const IdxPaths& train_paths, const IdxPaths& test_paths) {
  const LabelledImages train = read_files(train_paths);
  const LabelledImages test = read_files(test_paths);
  if (train.image_shape() != test.image_shape() || train.images.dtype() != test.images.dtype()) {
    throw FileError(fmt::format("{} holds images of {} {}, but those in {} are {} {}.",
                                test_paths.images, test.images.dtype(), test.image_shape(),
                                train_paths.images, train.images.dtype(), train.image_shape()));
  }
  std::set<int64_t> labels(train.labels.begin(), train.labels.end());
  const auto untrained = std::find_if(test.labels.begin(), test.labels.end(),
                                      [&](int64_t label) { return !labels.contains(label); });
  if (untrained != test.labels.end()) {
    core::warn_once(fmt::format("{} holds labels, such as {}, that never occur in {}.",
                                test_paths.labels, *untrained, train_paths.labels));
  }
  labels.insert(test.labels.begin(), test.labels.end());
  const std::vector<int64_t> classes(labels.begin(), labels.end());
  return {to_dataset(train, classes), to_dataset(test, classes)};
}

Dataset read_fashion_mnist(const std::string& folder, Split split) {
  const LabelledImages files = read_files(find_idx_files(folder, {split}));
  if (files.image_shape() != Shape{1, 28, 28}) {
    throw FileError(fmt::format("{} is not Fashion-MNIST's: expected [n, 28, 28], found {}.",
                                files.paths.images, files.images.shape()));
  }
  return to_dataset(files, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9});
}

}  // namespace

TrainAndTest idx_images(const std::string& folder) {
  const IdxPaths train = find_idx_files(folder, {Split::train});
  return read_images(train, find_idx_files(folder, {Split::test}));
}

TrainAndTest idx_images(const std::string& train_folder, const std::string& test_folder) {
  const IdxPaths train = find_idx_files(train_folder, {Split::train, Split::unnamed});
  const IdxPaths test = find_idx_files(test_folder, {Split::test, Split::unnamed, Split::train});
  return read_images(train, test);
}

std::string fashion_mnist_folder() {
  constexpr const char* folder = "/usr/share/datasets/fashion-mnist";
  if (::access(folder, F_OK) == 0) return folder;
  throw FileError(fmt::format(
      "Fashion-MNIST is not in {}. Install it with `apt-get install dataset-fashion-mnist`, or "
      "name a folder that holds its four files.",
      folder));
}

TrainAndTest fashion_mnist() { return fashion_mnist(fashion_mnist_folder()); }

TrainAndTest fashion_mnist(const std::string& folder) {
  return {read_fashion_mnist(folder, Split::train), read_fashion_mnist(folder, Split::test)};
}

}  // namespace ferry
