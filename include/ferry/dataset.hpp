#pragma once

#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "ferry/export.hpp"
#include "ferry/tensor.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// Inputs and their targets, with the samples along the first axis; or one sample, without that
/// axis. `y` holds nothing if there are no targets.
struct Batch {
  Tensor x, y;

  auto ferry_members() { return std::tie(x, y); }
};

class Dataset;

namespace detail {

/// What making a sample takes, which tells a loader whether to use threads.
enum class Work { copying, decoding, users_code };

/// Where a dataset's samples come from. At least one of `one` and `many` is set.
struct Samples {
  int64_t count = 0;
  std::function<Batch(int64_t)> one = {};
  std::function<Batch(const std::vector<int64_t>&)> many = {};
  std::function<std::string(int64_t)> name = {};
  Work work = Work::users_code;
};

template <class T>
concept HasObservations = !std::is_same_v<T, Dataset> && requires(const T& data) {
  int64_t(data.num_obs());
  Batch(data.get_obs(int64_t{}));
};

}  // namespace detail

/// Numbered samples, in memory or made on demand. Copies share them.
class Dataset {
 public:
  /// Sample `i` is row `i` of both tensors, which are kept in host memory.
  Dataset(const Tensor& x, const Tensor& y);
  /// Without targets.
  explicit Dataset(const Tensor& x) : Dataset(x, {}) {}

  /// A dataset of your own: any type with `int64_t num_obs() const`, and `Batch get_obs(int64_t)
  /// const` for one sample. It may also have `classes()` and `obs_name(int64_t)`.
  template <detail::HasObservations Data>
  Dataset(Data data) {
    const auto kept = std::make_shared<const Data>(std::move(data));
    std::vector<std::string> names;
    if constexpr (requires { kept->classes(); }) names = kept->classes();
    detail::Samples samples = {.count = static_cast<int64_t>(kept->num_obs()),
                               .one = [kept](int64_t index) { return kept->get_obs(index); }};
    if constexpr (requires { kept->obs_name(int64_t{}); }) {
      samples.name = [kept](int64_t index) { return kept->obs_name(index); };
    }
    *this = Dataset(std::move(samples), std::move(names));
  }

  /// Images [n, height, width] or [n, channels, height, width], and for each an index into
  /// `classes`. Batches hold f32 [n, channels, height, width] and i64 [n]. u8 pixels stay u8 in
  /// memory, and become 0 to 1 in each batch; other values are not scaled.
  static Dataset of_images(const Tensor& images, const Tensor& labels,
                           const std::vector<std::string>& classes);

  /// The shape of the first input.
  Shape sample_shape() const;
  /// The names of the classes, in index order. Empty if the targets are not classes.
  const std::vector<std::string>& classes() const { return classes_; }

 private:
  friend detail::DatasetInternals;
  Dataset(detail::Samples samples, std::vector<std::string> classes);

  std::shared_ptr<const detail::Samples> samples_;
  std::vector<std::string> classes_;
};

/// The number of samples.
int64_t num_obs(const Dataset& data);
/// One sample, without a batch axis.
Batch get_obs(const Dataset& data, int64_t index);
/// Those samples, as a batch.
Batch get_obs(const Dataset& data, const std::vector<int64_t>& indices);
Batch get_obs(const Dataset& data, std::initializer_list<int64_t> indices);
/// Where a sample is from: "pets/cat/1.jpg", "iris.csv:17" for a line, "x.npy[3]" or "sample 3".
std::string obs_name(const Dataset& data, int64_t index);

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
/// That place. Throws FileError, saying what to install, if it is not there.
std::string fashion_mnist_folder();

}  // namespace ferry
FERRY_EXPORT_END
