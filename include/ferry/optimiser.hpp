#pragma once

// A rule is any struct with a learning rate `eta` and two functions, as those in rules.hpp are:
//
//     struct SignDescent {
//       double eta = 1e-3;
//       // The first values of what the rule remembers about a parameter.
//       std::vector<Tensor> init(const Tensor& param) const { return {}; }
//       // Called once for each update. `rate` is the live learning rate and `count` is the number
//       // of this update, from 1; both are 0-d tensors.
//       RuleStep step(const Tensor& rate, const Tensor& count) const {
//         return [=](RuleInputs& in) { return rate * where(in.gradient < 0, -1.0, 1.0); };
//       }
//     };

#include <functional>
#include <string>
#include <vector>

#include "ferry/gradient.hpp"
#include "ferry/model.hpp"

namespace ferry {

/// What a rule knows about one parameter. Half-precision values arrive as f32.
struct RuleInputs {
  Tensor param, gradient;
  std::vector<Tensor> state;  ///< What the rule assigns here is kept for the next update.
};

/// Gives what to subtract from the parameter.
using RuleStep = std::function<Tensor(RuleInputs&)>;

/// A rule and its state for one model. It can be moved, saved and loaded as a model can, and
/// copies share their state.
class Optimiser {
 public:
  /// The learning rate. Waits for the device.
  double eta() const;

  void ferry_fields(detail::Fields& fields, const std::string& path);

 private:
  struct Rule {
    std::function<std::vector<Tensor>(const Tensor& param)> init;
    std::function<RuleStep(const Tensor& rate, const Tensor& count)> step;
  };
  struct Entry {
    std::string path;
    Shape shape;
    std::vector<State> state;
  };

  Optimiser(const Rule& rule, double eta, const detail::Fields& model);
  void apply(const detail::Fields& model, const Gradients& gradients) const;

  template <class AnyRule, class Model>
  friend Optimiser setup(const AnyRule& rule, const Model& model);
  template <class Model>
  friend void update(const Optimiser& optimiser, const Model& model, const Gradients& gradients);
  friend void adjust(const Optimiser& optimiser, double eta);

  Rule rule_;
  State eta_, count_;
  std::vector<Entry> entries_;
};

/// An optimiser for the model, on the model's device. The model may also be a Param, or a
/// container of models.
template <class AnyRule, class Model>
[[nodiscard]] Optimiser setup(const AnyRule& rule, const Model& model) {
  return Optimiser(
      {.init = [rule](const Tensor& param) { return rule.init(param); },
       .step = [rule](const Tensor& rate, const Tensor& count) { return rule.step(rate, count); }},
      rule.eta, detail::Fields(model));
}

/// Takes one step. Parameters find their state by path, and tied ones are updated once.
/// A parameter without a gradient is left as it is, with a warning.
template <class Model>
void update(const Optimiser& optimiser, const Model& model, const Gradients& gradients) {
  optimiser.apply(detail::Fields(model), gradients);
}

/// Changes the learning rate, for compiled functions too, and keeps the rest of the state.
void adjust(const Optimiser& optimiser, double eta);

}  // namespace ferry
