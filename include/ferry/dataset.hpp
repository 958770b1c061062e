#pragma once

#include <string>
#include <vector>

#include "ferry/tensor.hpp"

namespace ferry {

/// Inputs and their targets, with the samples along the first axis.
struct Batch {
  Tensor x, y;
};

/// Samples in host memory. Copies share them.
class Dataset {
 public:
  /// Sample `i` is row `i` of both tensors.
  Dataset(const Tensor& x, const Tensor& y);

  /// Images [n, height, width] or [n, channels, height, width], and for each an index into
  /// `classes`. Batches hold f32 [n, channels, height, width] and i64 [n]. u8 pixels stay u8 in
  /// memory, and become 0 to 1 in each batch; other values are not scaled.
  static Dataset of_images(const Tensor& images, const Tensor& labels,
                           const std::vector<std::string>& classes);

  /// The shape of one input.
  Shape sample_shape() const;
  /// The names of the classes, in index order. Empty if the targets are not classes.
  const std::vector<std::string>& classes() const { return classes_; }

 private:
  friend int64_t num_obs(const Dataset& data);
  friend Batch get_obs(const Dataset& data, const std::vector<int64_t>& indices);

  Tensor x_, y_;
  bool holds_pixels_ = false;
  std::vector<std::string> classes_;
};

/// The number of samples.
int64_t num_obs(const Dataset& data);
/// Those samples, on the CPU.
Batch get_obs(const Dataset& data, const std::vector<int64_t>& indices);

struct TrainAndTest {
  Dataset train, test;
};

/// Images and integer labels from a folder of IDX files, gzipped or not, named as MNIST's are:
/// train-images-idx3-ubyte, train-labels-idx1-ubyte, and the same with t10k or test.
/// The classes are the labels that occur, in ascending order.
TrainAndTest idx_images(const std::string& folder);
/// Likewise, with the test set's two files in a folder of their own.
TrainAndTest idx_images(const std::string& train_folder, const std::string& test_folder);

/// Fashion-MNIST: 60,000 and 10,000 grey images of 28 x 28 pixels, in 10 classes.
/// By default it is read from where Debian's dataset-fashion-mnist puts it.
TrainAndTest fashion_mnist();
TrainAndTest fashion_mnist(const std::string& folder);

}  // namespace ferry
