#include "train.hpp"

#include <fmt/core.h>

#include <cmath>
#include <future>

#include "base/stopwatch.hpp"
#include "data/idx_datasets.hpp"
#include "networks.hpp"
#include "output.hpp"
#include "progress.hpp"
#include "run_folder.hpp"
#include "training.hpp"

namespace ferry::cli {
namespace {

/// A sum that is kept on the device, because reading each batch's share would wait for it.
class Total {
 public:
  Total(DType dtype, const Device& device) : sum_(zeros({}, dtype).to(device)) {}

  void reset() const { sum_.set(zeros_like(sum_)); }
  void add(const Tensor& amount) const { sum_.set(sum_ + amount); }
  double read() const { return sum_.value().item<double>(); }

 private:
  State sum_;
};

DType product_dtype(const TrainOptions& options) {
  if (options.dtype == "bf16") return DType::bf16;
  return options.dtype == "f16" ? DType::f16 : DType::f32;
}

DataLoader training_batches(const Dataset& data, const TrainOptions& options) {
  const int64_t samples = num_obs(data);
  const bool ends_with_one = samples > options.batch && samples % options.batch == 1;
  return DataLoader(data, {.batch_size = options.batch,
                           .shuffle = true,
                           .partial = !(ends_with_one && needs_two_samples(options.model))});
}

class Trainer {
 public:
  Trainer(const Chain& model, const TrainAndTest& data, const Device& device,
          const TrainOptions& options)
      : train_(to(training_batches(data.train, options), device)),
        test_(to(DataLoader(data.test, {.batch_size = options.batch}), device)),
        train_samples_(num_obs(data.train)),
        test_samples_(num_obs(data.test)),
        loss_(DType::f32, device),
        correct_(DType::i64, device) {
    const DType dtype = product_dtype(options);
    const Optimiser optimiser = setup(Adam{.eta = options.lr}, model, {.mixed_precision = dtype});
    learn_ = compile([model, optimiser, loss = loss_](const Tensor& x, const Tensor& y) {
      loss.add(train_on_batch(model, optimiser, x, y) * x.size(0));
    });
    mark_ = compile([model, dtype, correct = correct_](const Tensor& x, const Tensor& y) {
      const Autocast autocast(dtype);
      correct.add(sum(argmax(model(x), {.axis = -1}) == y));
    });
  }

  /// Gives the mean loss.
  double train_one_epoch(const std::string& title) const {
    Progress progress(title, train_samples_);
    loss_.reset();
    int64_t seen = 0;
    for (const auto [x, y] : train_) {
      learn_(x, y);
      seen += x.size(0);
      if (progress.is_due()) progress.show(seen, mean_loss(seen));
    }
    return mean_loss(seen);
  }

  double test_accuracy() const {
    correct_.reset();
    for (const auto [x, y] : test_) mark_(x, y);
    return correct_.read() / test_samples_;
  }

 private:
  double mean_loss(int64_t samples) const {
    const double loss = loss_.read() / samples;
    if (std::isfinite(loss)) return loss;
    throw Error(
        "The loss is not finite, so training stopped and nothing was saved. Lower --lr, and check "
        "the data and weights for NaN and infinity.");
  }

  DataLoader train_, test_;
  int64_t train_samples_, test_samples_;
  Total loss_, correct_;
  std::function<void(const Tensor&x, const Tensor&y)> learn_, mark_;
};

TrainAndTest read_data(const TrainOptions& options) {
  const std::string folder = options.data.empty() ? fashion_mnist_folder() : options.data;
  return options.test.empty() ? idx_images(folder) : idx_images(folder, options.test);
}

Chain make_model(const TrainOptions& options, const Dataset& data, const Device& device) {
  Chain model = make_network(options.model, data.sample_shape(), std::ssize(data.classes()));
  if (!options.weights.empty()) load(model, options.weights);
  return to(model, device);
}

/// With --json these lines are progress; without it they are the result.
void report(const TrainOptions& options, const std::string& line) {
  std::FILE* stream = options.json ? stderr : stdout;
  fmt::print(stream, "{}\n", line);
  std::fflush(stream);
}

}  // namespace

void train(const TrainOptions& options) {
  const RunFolder folder = options.out.empty() ? RunFolder::numbered("runs/" + options.model)
                                               : RunFolder::named(options.out, options.overwrite);
  set_allow_tf32(options.dtype == "tf32");
  set_deterministic(options.deterministic);
  seed(options.seed);

  // Unpacking the data takes about as long as starting a GPU, which its first tensor does.
  std::future<TrainAndTest> reading = std::async(std::launch::async, read_data, options);
  const Device device = chosen_device(options.device);
  (void)zeros({}).to(device);
  const TrainAndTest data = reading.get();

  const Chain model = make_model(options, data.train, device);
  const Trainer trainer(model, data, device, options);
  fmt::print(stderr, "Training {} in {} on {} ({}): {} samples, {} for testing, {} classes\n",
             options.model, options.dtype, device.name(), device.description(), num_obs(data.train),
             num_obs(data.test), data.train.classes().size());

  Json epochs = Json::array();
  for (int64_t epoch = 1; epoch <= options.epochs; ++epoch) {
    const std::string title = fmt::format("epoch {}/{}", epoch, options.epochs);
    const core::Stopwatch watch;
    const double loss = trainer.train_one_epoch(title);
    const double accuracy = trainer.test_accuracy();
    const double seconds = watch.seconds();
    epochs.push_back({{"loss", loss}, {"test_accuracy", accuracy}, {"seconds", seconds}});
    report(options, fmt::format("{}  loss {:.4f}  test accuracy {:.2f}%  {:.1f} s", title, loss,
                                100 * accuracy, seconds));
  }

  const std::string saved = folder.save(model);
  report(options, "Saved " + saved);
  if (!options.json) return;
  print_json({{"device", device.name()},
              {"model", options.model},
              {"dtype", options.dtype},
              {"classes", data.train.classes()},
              {"train_samples", num_obs(data.train)},
              {"test_samples", num_obs(data.test)},
              {"epochs", epochs},
              {"saved", saved}});
}

}  // namespace ferry::cli
