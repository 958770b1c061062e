#include "deeds.hpp"

#include <csignal>
#include <cstdio>
#include <map>
#include <thread>

#include "base/parallel.hpp"
#include "ranks.hpp"

namespace ferry::testing {
namespace {

/// It is rank 1 that strays, while the others wait for it.
bool strays() { return job().rank() == 1; }

Tensor placed_zeros(const Shape& shape) { return zeros(shape).to(default_device()); }

void exchange(const Shape& shape = {}) { job().allreduce(placed_zeros(shape)).to_vector<float>(); }

void report() {
  std::printf("rank %d: %s, %d threads, %s\n", job().rank(), default_device().name().c_str(),
              core::thread_count(), job().transport(default_device()).c_str());
}

/// Without waiting for the results, as a loop on a GPU does.
void take_fewer_steps() {
  const auto step = compile([](const Tensor& x) { return job().allreduce(x); });
  for (int number = 0; number < (strays() ? 2 : 3); ++number) step(placed_zeros({2}));
}

void reach_another_parameter() {
  const std::vector<Param> model = {Param(zeros({2})), Param(zeros({2}))};
  const Optimiser optimiser = job().distribute(setup(Descent{}, model), model);
  update(optimiser, model,
         with_gradient([&] { return sum(model[strays() ? 1 : 0]); }, model).gradients);
}

/// The rule stands in for elementwise arithmetic that differs between models of GPU.
void round_differently() {
  struct Round {
    Tensor apply(RuleInputs& in) const { return in.gradient * (1 + 1e-6 * job().rank()); }
  };
  const Param weight(placed_zeros({}));
  const Optimiser optimiser = job().distribute(setup(Round{}, weight), weight);
  update(optimiser, weight, with_gradient([&] { return weight * 3; }, weight).gradients);
  std::printf("rank %d has %.9g, on %s\n", job().rank(), weight.value().item<double>(),
              weight.device().description().c_str());
}

/// The limit is set once the ranks have joined, which may take longer.
void exchange_impatiently() {
  setenv("FERRY_STALL_TIMEOUT", "2", 1);
  exchange();
}

/// What comes before an exchange that all the ranks make.
const std::map<std::string_view, void (*)()> mishaps = {
    {"throw", [] { throw Error("rank 1 gives up"); }},
    {"exit", [] { std::exit(0); }},
    {"freeze", [] { std::raise(SIGSTOP); }},
    {"dawdle", [] { std::this_thread::sleep_for(std::chrono::seconds(6)); }},
    {"other-size", [] { exchange({3}); }},
    {"other-call", [] { job().allreduce(placed_zeros({}), Combine::mean); }},
    {"other-device", [] { job().allreduce(zeros({})); }}};

const std::map<std::string_view, void (*)()> programs = {
    {"report", report},
    {"round", round_differently},
    {"fewer-steps", take_fewer_steps},
    {"other-parameter", reach_another_parameter},
    {"broadcast", [] { job().broadcast(zeros({})); }},
    {"exchange", [] { exchange(); }},
    {"exchange-impatiently", exchange_impatiently}};

}  // namespace

int act(std::string_view deed) {
  if (programs.contains(deed)) {
    programs.at(deed)();
    return 0;
  }
  exchange();
  if (strays()) {
    if (deed == "return") return 0;
    mishaps.at(deed)();
  }
  exchange();
  return 0;
}

}  // namespace ferry::testing
