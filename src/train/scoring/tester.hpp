#pragma once

#include <functional>
#include <optional>

#include "ferry/chain.hpp"
#include "train/crew.hpp"
#include "train/optimising.hpp"

namespace ferry::runs {

/// Applies a model to labelled samples, where its parameters are. It follows their changes.
class Tester {
 public:
  Tester(const Chain& model, Preprocessing preprocessing, int64_t batch,
         DType products = DType::f32);

  /// In this process alone.
  Verdicts operator()(const Dataset& samples) const;
  /// Each of the crew takes its share of every batch. Gives nothing if it was stopped.
  std::optional<Verdicts> operator()(const Dataset& samples, const Crew& crew,
                                     RunProgress progress) const;

 private:
  Device device_;
  Preprocessing preprocessing_;
  DataLoaderOptions batches_;
  std::function<Tensor(const Tensor& x)> infer_;
};

}  // namespace ferry::runs
