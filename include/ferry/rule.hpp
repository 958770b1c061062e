#pragma once

// A rule is any struct with a function `apply`, which turns a parameter's gradient into what is
// subtracted from it. It is written with ordinary operations, so it fuses inside `compile`:
//
//     struct SignDescent {
//       double eta = 1e-3;
//       Tensor apply(RuleInputs& in) const { return in.rate * sign(in.gradient); }
//     };
//
// These members are optional:
//
//     double eta;
//         The first learning rate. Read the live one as `in.rate`.
//     std::vector<Tensor> init(const Tensor& param) const;
//         The first values of `in.state`.
//     std::vector<Tensor> factors(const Tensor& rate, const Tensor& count) const;
//         Elementwise functions of `in.rate` and `in.count`, which are worked out for all the
//         parameters at once and arrive as `in.factors`.
//     Tensor overall(const std::vector<Tensor>& gradients) const;
//         Sees the gradients of all the parameters first, and gives `in.overall`.

#include <memory>
#include <optional>
#include <typeinfo>
#include <vector>

#include "ferry/export.hpp"
#include "ferry/tensor.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// What a rule knows about one parameter. Half-precision values arrive as f32.
struct RuleInputs {
  Tensor param;                 ///< With 0 in place of infinities, which no step moves.
  Tensor gradient;              ///< In a chain, what the rule before gave.
  std::vector<Tensor> state;    ///< What the rule assigns here is kept for the next update.
  Tensor rate;                  ///< 0-d: the learning rate, times the schedule.
  Tensor count;                 ///< 0-d: the number of this update of this parameter, from 1.
  std::vector<Tensor> factors;  ///< 0-d.
  Tensor overall;
};

namespace detail {

template <class R>
concept Applies = requires(const R& rule, RuleInputs& in) {
  Tensor(rule.apply(in));
};

/// One rule, of any type.
struct Stage {
  virtual ~Stage() = default;
  virtual const std::type_info& type() const = 0;
  virtual std::optional<double> eta() const = 0;
  /// If it is not 0, later stages run only once in this many updates, and the count starts again.
  virtual int64_t period() const = 0;
  virtual std::vector<Tensor> init(const Tensor& param) const = 0;
  virtual std::vector<Tensor> factors(const Tensor& rate, const Tensor& count) const = 0;
  virtual Tensor overall(const std::vector<Tensor>& gradients) const = 0;
  virtual Tensor apply(RuleInputs& in) const = 0;
};

template <class R>
struct StageOf final : Stage {
  explicit StageOf(const R& rule) : rule(rule) {}

  const std::type_info& type() const override { return typeid(R); }
  std::optional<double> eta() const override {
    if constexpr (requires { rule.eta; }) return rule.eta;
    return {};
  }
  int64_t period() const override {
    if constexpr (requires { rule.ferry_period(); }) return rule.ferry_period();
    return 0;
  }
  std::vector<Tensor> init([[maybe_unused]] const Tensor& param) const override {
    if constexpr (requires { &R::init; }) return rule.init(param);
    return {};
  }
  std::vector<Tensor> factors([[maybe_unused]] const Tensor& rate,
                              [[maybe_unused]] const Tensor& count) const override {
    if constexpr (requires { &R::factors; }) return rule.factors(rate, count);
    return {};
  }
  Tensor overall([[maybe_unused]] const std::vector<Tensor>& gradients) const override {
    if constexpr (requires { &R::overall; }) return rule.overall(gradients);
    return {};
  }
  Tensor apply(RuleInputs& in) const override { return rule.apply(in); }

  R rule;
};

}  // namespace detail

/// Holds any rule or combination of rules.
class Rule {
 public:
  template <detail::Applies R>
  Rule(const R& rule) : Rule(new detail::StageOf<R>(rule)) {}

 protected:
  explicit Rule(const std::vector<Rule>& rules);

 private:
  friend detail::OptimiserData;
  explicit Rule(const detail::Stage* owned);

  std::vector<std::shared_ptr<const detail::Stage>> stages_;
};

/// Applies rules from left to right, each to what the one before gave:
/// `OptimiserChain{ClipNorm{1}, Adam{}}`.
class OptimiserChain : public Rule {
 public:
  template <class... Rules>
  explicit OptimiserChain(const Rules&... rules) : Rule(std::vector<Rule>{Rule(rules)...}) {}
};

/// The rule itself, since every optimiser updates an f32 copy of an f16 or bf16 parameter.
/// For an f32 model, see `SetupOptions::mixed_precision`.
class MixedPrecision : public Rule {
 public:
  explicit MixedPrecision(const Rule& rule) : Rule(std::vector<Rule>{rule}) {}
};

}  // namespace ferry
FERRY_EXPORT_END
