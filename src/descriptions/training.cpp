#include "descriptions/training.hpp"

#include <algorithm>
#include <map>

#include "base/format.hpp"
#include "descriptions/networks.hpp"
#include "ferry/losses.hpp"
#include "ferry/moving.hpp"
#include "ferry/rules.hpp"

namespace ferry::runs {
namespace {

template <class R>
Rule at_rate(double rate) {
  return R{.eta = rate};
}

constexpr NamedRule rules[] = {{"adamw", 1e-3, nullptr},
                               {"adam", 1e-3, at_rate<Adam>},
                               {"sgd", 0.1, at_rate<Descent>},
                               {"momentum", 0.01, at_rate<Momentum>},
                               {"nesterov", 0.01, at_rate<Nesterov>},
                               {"rmsprop", 1e-3, at_rate<RMSProp>},
                               {"adagrad", 0.01, at_rate<AdaGrad>}};

struct NamedSchedule {
  const char* name;
  Schedule (*make)(int64_t steps);
};

constexpr NamedSchedule schedules[] = {
    {"constant", [](int64_t) { return Schedule(); }},
    {"cosine", [](int64_t steps) { return cosine_decay(steps); }},
    {"linear", [](int64_t steps) { return linear_decay(steps); }},
    {"step", [](int64_t steps) { return step_decay((steps + 2) / 3); }},
    {"one-cycle", [](int64_t steps) { return one_cycle(steps); }}};

template <class Row, size_t count>
std::vector<std::string> names_in(const Row (&rows)[count]) {
  std::vector<std::string> names;
  for (const Row& row : rows) names.emplace_back(row.name);
  return names;
}

template <class Row, size_t count>
const Row& row_named(const Row (&rows)[count], const std::string& name) {
  const Row* found = std::ranges::find_if(rows, [&](const Row& row) { return row.name == name; });
  if (found == std::end(rows)) throw Error("There is no optimiser or schedule named " + name + ".");
  return *found;
}

}  // namespace

std::vector<std::string> words_for(const std::string& option) {
  const std::map<std::string, std::vector<std::string>> words = {
      {"--decimal", {".", ","}},
      {"--dates", {"day-first", "month-first"}},
      {"--task", {"classification", "regression"}},
      {"--augment", {"crop", "shift", "flip"}},
      {"--model", models::network_names()},
      {"--optimiser", names_in(rules)},
      {"--schedule", names_in(schedules)},
      {"--quantize", {"q8", "q4"}},
      {"--dtype", {"f32", "tf32", "bf16", "f16"}}};
  return words.at(option);
}

const NamedRule& rule_named(const std::string& name) { return row_named(rules, name); }

Schedule schedule_named(const std::string& name, int64_t steps) {
  return row_named(schedules, name).make(steps);
}

Device chosen_device(const std::string& name) {
  return name == "auto" ? gpu_device() : Device(name);
}

std::optional<DType> chosen_dtype(const std::string& name) {
  if (name.empty()) return {};
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    if (name == to_string(dtype)) return dtype;
  }
  throw Error(fmt::format("Expected f32, f16 or bf16 as the dtype, found '{}'.", name));
}

Tensor train_on_batch(const Chain& model, const Optimiser& optimiser, const Tensor& x,
                      const Tensor& y, TaskKind task) {
  const auto objective = [&] {
    return task == TaskKind::regression ? mse(model(x), y) : logit_cross_entropy(model(x), y);
  };
  const auto [loss, gradients] = with_gradient(objective, model, optimiser);
  update(optimiser, model, gradients, {.samples = x.size(0)});
  return loss;
}

}  // namespace ferry::runs
