#include "tensor/autodiff/recomputation.hpp"

#include <utility>

#include "tensor/apply.hpp"
#include "tensor/jit/trace.hpp"

namespace ferry {
namespace {

thread_local const std::shared_ptr<Recomputation>* innermost = nullptr;

Recomputation* current() { return innermost != nullptr ? innermost->get() : nullptr; }

/// Makes a block, or none, the thread's innermost for as long as it lives.
class Scope {
 public:
  explicit Scope(const std::shared_ptr<Recomputation>* block)
      : outer_(std::exchange(innermost, block)) {}
  ~Scope() { innermost = outer_; }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

 private:
  const std::shared_ptr<Recomputation>* outer_;
};

uint64_t identity_of(const Tensor& x) { return Internals::data(x).identity; }

}  // namespace

void Recomputation::run(const std::function<void()>& block) {
  if (!Tape::any_is_active()) return block();
  const auto recomputation = std::make_shared<Recomputation>();
  if (innermost != nullptr) recomputation->outer_ = *innermost;
  const Scope scope(&recomputation);
  block();
  recomputation->release();
}

void Recomputation::hide_from(const std::function<void()>& work) {
  const Scope none(nullptr);
  work();
}

void Recomputation::log(const core::Primitive& primitive, std::span<const Tensor> inputs,
                        const Tensor& result) {
  // An exchange happens once, on all ranks together, and a trace keeps its constants in any case.
  if (innermost == nullptr || std::holds_alternative<core::Collective>(primitive) ||
      (Trace::current() != nullptr && !Internals::data(result).is_traced())) {
    return;
  }
  for (Recomputation* block = current(); block != nullptr; block = block->outer_.get()) {
    Step step{primitive, {}};
    for (const Tensor& input : inputs) {
      const auto made = block->step_of_.find(identity_of(input));
      step.inputs.push_back(made != block->step_of_.end()
                                ? Input{made->second}
                                : Input{.outside = saved_in(block->outer_.get(), input)});
    }
    block->step_of_[identity_of(result)] = static_cast<int>(block->steps_.size());
    block->steps_.push_back(std::move(step));
  }
}

void Recomputation::log_alias(const Tensor& x, const Tensor& alias) {
  for (Recomputation* block = current(); block != nullptr; block = block->outer_.get()) {
    const auto made = block->step_of_.find(identity_of(x));
    if (made != block->step_of_.end()) block->step_of_.emplace(identity_of(alias), made->second);
  }
}

Tensor Recomputation::saved(const Tensor& x) { return saved_in(current(), x); }

Tensor Recomputation::saved_in(Recomputation* block, const Tensor& x) {
  for (; block != nullptr && x.has_value(); block = block->outer_.get()) {
    const auto made = block->step_of_.find(identity_of(x));
    if (made == block->step_of_.end()) continue;
    // A handle of its own, so that any other holder of the tensor keeps its value.
    auto twin = std::make_shared<detail::TensorData>(Internals::data(x));
    block->steps_[made->second].saved.push_back(twin);
    if (Trace* trace = Trace::numbered(twin->trace)) trace->adopt(twin);
    return Internals::tensor_of(std::move(twin));
  }
  return x;
}

Pullback Recomputation::restoring(Pullback pullback) {
  if (innermost == nullptr) return pullback;
  return [block = *innermost, pullback = std::move(pullback)](const Tensor& gradient) {
    block->restore();
    return pullback(gradient);
  };
}

void Recomputation::release() {
  step_of_ = {};
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    std::erase_if(step->saved, [](const auto& twin) { return twin.expired(); });
    for (const auto& twin : step->saved) twin.lock()->memory = nullptr;
    if (step->saved.empty() && step->users == 0) step->inputs.clear();
    for (const Input& input : step->inputs) {
      if (input.step >= 0) ++steps_[input.step].users;
    }
  }
  is_released_ = true;
}

void Recomputation::restore() {
  if (outer_) outer_->restore();
  if (!is_released_) return;
  const Tape::Pause unrecorded;
  const Scope unlogged(nullptr);
  std::unordered_map<uint64_t, Tensor> aliases;
  std::vector<Tensor> results(steps_.size());
  std::vector<int> uses(steps_.size());
  const auto value_of = [&](const Input& input) {
    if (input.step < 0) {
      Tensor& alias = aliases[identity_of(input.outside)];
      return alias.has_value() ? alias : alias = Trace::afresh(input.outside);
    }
    const bool is_last_use = ++uses[input.step] == steps_[input.step].users;
    return is_last_use ? std::exchange(results[input.step], {}) : results[input.step];
  };
  for (size_t number = 0; number < steps_.size(); ++number) {
    const Step& step = steps_[number];
    if (step.saved.empty() && step.users == 0) continue;
    std::vector<Tensor> inputs;
    inputs.reserve(step.inputs.size());
    for (const Input& input : step.inputs) inputs.push_back(value_of(input));
    results[number] = ferry::apply(step.primitive, std::span<const Tensor>(inputs));
    for (const auto& held : step.saved) {
      const std::shared_ptr<detail::TensorData> twin = held.lock();
      if (!twin) continue;
      const uint64_t identity = twin->identity;
      *twin = Internals::data(results[number]);
      twin->identity = identity;
    }
  }
  steps_ = {};
  is_released_ = false;
}

}  // namespace ferry
