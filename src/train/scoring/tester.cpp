#include "train/scoring/tester.hpp"

#include "ferry/autocast.hpp"
#include "ferry/compile.hpp"
#include "ferry/parameters.hpp"

namespace ferry::runs {

Tester::Tester(const Chain& model, Preprocessing preprocessing, int64_t batch, DType products)
    : device_(get_device(model)),
      preprocessing_(std::move(preprocessing)),
      // The host waits for each batch, which leaves a GPU idle. Inference has the memory to spare.
      batches_{.batch_size = device_ == Device() ? batch : std::min(batch, INT64_MAX / 4) * 4,
               .parallel = device_ != Device(),
               .seed = 0},
      infer_(compile_pure([model, products](const Tensor& x) {
        const Autocast autocast(products);
        return f32(model(x));
      })) {}

Verdicts Tester::operator()(const Dataset& samples) const {
  Verdicts verdicts;
  for (const auto [x, y] : to(DataLoader(samples, batches_), device_))
    judge(cpu(infer_(x)), cpu(y), preprocessing_, verdicts);
  return verdicts;
}

std::optional<Verdicts> Tester::operator()(const Dataset& samples, const Crew& crew,
                                           RunProgress progress) const {
  progress.is_testing = true;
  progress.samples = num_obs(samples);
  Verdicts verdicts;
  for (const auto [x, y] : to(DataLoader(samples, crew.ranks().shard(batches_)), device_)) {
    if (crew.should_stop()) return {};
    Verdicts own;
    if (x.size(0) > 0) judge(cpu(infer_(x)), cpu(y), preprocessing_, own);
    crew.gather(own, verdicts);
    progress.samples_done = verdicts.back().sample + 1;
    crew.tell(&RunCallbacks::on_batch, progress);
  }
  return verdicts;
}

}  // namespace ferry::runs
