#include "distributed/leader.hpp"

#include "distributed/buckets.hpp"
#include "ferry/indexing.hpp"
#include "tensor/data.hpp"

namespace ferry {
namespace {

class FirstRank final : public Leader {
 public:
  explicit FirstRank(std::shared_ptr<Job> job) : job_(std::move(job)) {}

  bool has_same_hardware(const Device& device) const override {
    return job_->is_uniform(Internals::backend(device));
  }

  void broadcast(const std::vector<Tensor*>& targets) const override {
    std::vector<Tensor> values;
    values.reserve(targets.size());
    for (const Tensor* target : targets) values.push_back(*target);
    const auto order_of = [&](size_t place) {
      return core::memory_order(layout_of(values[place]));
    };
    for (const Bucket& bucket : fill_buckets(values)) {
      std::vector<Tensor> parts;
      core::Key layouts;
      for (const size_t place : bucket) {
        parts.push_back(flattened(values[place], order_of(place)));
        layouts.add(values[place].shape(), order_of(place));
      }
      const Tensor all = job_->exchange({concatenate(parts)}, core::Exchange::Kind::broadcast,
                                        "shares a rule's results " + fingerprint(layouts))[0];
      int64_t start = 0;
      for (const size_t place : bucket) {
        *targets[place] = unflattened(all, start, values[place].shape(), order_of(place));
        start += values[place].elements();
      }
    }
  }

 private:
  std::shared_ptr<Job> job_;
};

}  // namespace

std::shared_ptr<const Leader> leader_of(std::shared_ptr<Job> job) {
  return std::make_shared<FirstRank>(std::move(job));
}

}  // namespace ferry
