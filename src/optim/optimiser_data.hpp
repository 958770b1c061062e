#pragma once

// What is behind an Optimiser. A "stage" is one rule of a chain.

#include <atomic>
#include <unordered_map>

#include "ferry/optimiser.hpp"
#include "optim/loss_scale.hpp"
#include "optim/settings.hpp"
#include "optim/unison.hpp"

namespace ferry {

using detail::OptimiserData;

/// What `setup` saw, which never changes. Parameters are known by their position in `params`.
struct Roster {
  struct Entry {
    std::vector<std::string> paths;  ///< More than one if it is tied.
    Shape shape;
    std::weak_ptr<detail::CellData> cell;
    std::optional<size_t> former = {};  ///< Its position in `former_paths`.
  };

  std::vector<Entry> params;
  std::unordered_map<std::string, size_t> by_first_path;
  /// The parameters that release 0.1 saw in the model, which differ in some imported ones.
  std::vector<std::string> former_paths;
  SetupOptions options;
  DType precision = DType::f32;  ///< Of learning rates.
  /// Has a gradient been taken in a way that applies `options.mixed_precision`?
  mutable std::atomic<bool> was_consulted = false;
};

struct StageState {
  /// [parameters], so that one kernel serves them all. `eta` holds nothing if the rule has none.
  State eta, count;
  std::vector<std::vector<State>> of_param;
};

/// What one process would update with, were it alone.
struct Proposal {
  std::vector<Param> params;
  std::vector<Tensor> gradients;  ///< One for each parameter, in f32 or wider.
  Tensor wanted;                  ///< A 0-d boolean, or holds nothing for true.
  std::optional<int64_t> samples;
  std::vector<size_t> positions = {};  ///< Of the parameters, in the roster.
};

struct detail::OptimiserData {
  std::shared_ptr<const Roster> roster;
  Settings settings;
  std::vector<StageState> stages;
  std::vector<State> masters;  ///< One for each parameter; most hold nothing.
  State updates;               ///< The schedule's clock, if there is a schedule.
  LossScale loss_scale;
  /// If it is set, it turns this rank's proposal into the one that all ranks follow.
  std::function<void(Proposal&)> agree;
  std::shared_ptr<const Leader> leader;  ///< Null unless there are other ranks.

  Device device() const { return owner().device(); }
  const State& owner() const { return stages[0].count; }
  std::shared_ptr<const Treatments> treatments() const { return settings.read(owner()); }
  Unsaved& unsaved() const { return settings.unsaved(owner()); }
  /// The types of its rules, as files name them: "ClipNorm, Adam".
  std::string rule_names() const;
  /// The first that has a learning rate. Throws if none has.
  size_t stage_with_rate(const char* caller) const;
  /// [parameters]: the stage's learning rates in the next update. Holds nothing if it has none.
  Tensor rates(size_t stage) const;
  /// The positions of the part's parameters. Throws if there are none.
  std::vector<size_t> find(const char* caller, const ModelPart& part) const;

  static Optimiser make(const Rule& rule, const detail::Fields& model, const SetupOptions& options);
  static const OptimiserData& of(const Optimiser& optimiser) { return *optimiser.data_; }
  static OptimiserData& of(Optimiser& optimiser) { return *optimiser.data_; }
  static const auto& stages_of(const Rule& rule) { return rule.stages_; }
};

/// Throws unless it is finite and not negative.
double checked_rate(const char* caller, double eta);
/// "parameter 0.weight"
std::string describe_param(const std::string& path);

}  // namespace ferry
