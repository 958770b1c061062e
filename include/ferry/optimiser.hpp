#pragma once

// Wherever a model is asked for, a Param or a container of models will do too.

#include <memory>
#include <string>

#include "ferry/export.hpp"
#include "ferry/gradient.hpp"
#include "ferry/model.hpp"
#include "ferry/rule.hpp"
#include "ferry/schedules.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

struct SetupOptions {
  /// Multiplies every learning rate. Skipped updates do not count, and AccumGrad's n count as one.
  Schedule schedule = {};
  /// With bf16 or f16, `train`, `train_step` and `with_gradient(f, model, optimiser)` run the f32
  /// model under that Autocast. For f16 they also scale the loss, so that small gradients survive:
  /// by 65536 at first, by half as much after an update that is skipped because a gradient
  /// overflowed, and by twice as much after 2000 that are not.
  DType mixed_precision = DType::f32;
};

struct UpdateOptions {
  /// How many samples the gradients are a mean over. An optimiser that averages over ranks weighs
  /// each rank by it, and otherwise all alike; any other has no use for it.
  std::optional<int64_t> samples = {};
};

/// Some of an optimiser's parameters: those under a path, as "2" or "2.conv.bias", or those of a
/// layer or Param of the very model that `setup` was given. A tied one is in it if any use of it
/// is.
class ModelPart {
 public:
  /// All of them.
  ModelPart() = default;
  ModelPart(const char* path) : path_(path) {}
  ModelPart(std::string path) : path_(std::move(path)) {}
  template <detail::AnyModel Layer>
  ModelPart(const Layer& layer) : ModelPart(detail::Fields(layer)) {}

 private:
  friend detail::OptimiserData;
  ModelPart(const detail::Fields& fields);

  std::string path_;
  std::optional<std::vector<Param>> params_;
};

/// A rule and its state for one model. It can be moved, saved and loaded as a model can, and
/// copies share their state. A file holds the rules' names, learning rates, counts, moments and
/// loss scale; the rules' other settings, and what is frozen, are the program's.
///
/// It works in f32 or wider. Of an f16 or bf16 parameter it updates an f32 copy, so that steps too
/// small for the half type still add up.
class Optimiser {
 public:
  Optimiser(const Optimiser& other);
  Optimiser& operator=(const Optimiser& other);
  ~Optimiser();

  /// The learning rate of the next update, schedule included, for the part's first parameter.
  /// Like the next two, it waits for the device.
  double eta(const ModelPart& part = {}) const;
  /// 1 unless `mixed_precision` is f16.
  double loss_scale() const;
  /// How many updates since `setup` or a move were skipped because something was not finite. Those
  /// that only lowered the loss scale do not count.
  int64_t skipped_updates() const;

  void ferry_fields(detail::Fields& fields, const std::string& path);

 private:
  friend detail::OptimiserData;
  explicit Optimiser(std::unique_ptr<detail::OptimiserData> data);

  std::unique_ptr<detail::OptimiserData> data_;
};

namespace detail {
Optimiser setup(const Rule& rule, const Fields& model, const SetupOptions& options);
/// `wanted` is a 0-d boolean, or holds nothing for true. Gives whether the update was made.
Tensor update(const Optimiser& optimiser, const Fields& model, const Gradients& gradients,
              const UpdateOptions& options, const Tensor& wanted = {});
ValueAndGradients with_gradient(const std::function<Tensor()>& f, const Fields& model,
                                const Optimiser& optimiser);
}  // namespace detail

/// An optimiser for the model, on the model's device.
template <detail::AnyModel Model>
[[nodiscard]] Optimiser setup(const Rule& rule, const Model& model,
                              const SetupOptions& options = {}) {
  return detail::setup(rule, detail::Fields::complete("setup", model), options);
}

/// `with_gradient(f, model)` in the optimiser's mixed precision, and without the work for frozen
/// parameters. The value and gradients are the true ones, not scaled.
template <class F, detail::AnyModel Model>
auto with_gradient(F&& f, const Model& model, const Optimiser& optimiser) {
  return detail::passing_extras(f, [&](const std::function<Tensor()>& loss) {
    return detail::with_gradient(loss, detail::Fields(model), optimiser);
  });
}

/// Takes one step. Parameters find their state by path, and tied ones are updated once.
/// A parameter without a gradient is left as it is, with a warning unless it is frozen.
///
/// If a gradient is not finite, or a parameter or the rule's state would cease to be, nothing
/// changes. That is decided on the device, so nothing waits, and it works inside `compile`.
/// Infinities that a parameter holds already stay as they are.
template <detail::AnyModel Model>
void update(const Optimiser& optimiser, const Model& model, const Gradients& gradients,
            const UpdateOptions& options = {}) {
  detail::update(optimiser, detail::Fields(model), gradients, options);
}

// These keep the moments, and compiled steps follow them. A new learning rate costs nothing; after
// the others a step is traced again.

/// Leaves the parameters, and what the rule remembers of them, as they are until `thaw`.
void freeze(const Optimiser& optimiser, const ModelPart& part = {});
void thaw(const Optimiser& optimiser, const ModelPart& part = {});
/// Multiplies the learning rate that `eta()` gives, now and for the rest of the schedule. Parts
/// with rates of their own keep their proportions.
void scale_eta(const Optimiser& optimiser, double factor);
void scale_eta(const Optimiser& optimiser, const ModelPart& part, double factor);
/// Sets the `eta` of each rule that has one, which a schedule then multiplies.
void adjust(const Optimiser& optimiser, double eta);
void adjust(const Optimiser& optimiser, const ModelPart& part, double eta);
/// Gives each rule of this one's type all its settings, the learning rate among them:
/// `adjust(optimiser, "0.bias", WeightDecay{0})`.
void adjust(const Optimiser& optimiser, const Rule& rule);
void adjust(const Optimiser& optimiser, const ModelPart& part, const Rule& rule);

}  // namespace ferry
FERRY_EXPORT_END
