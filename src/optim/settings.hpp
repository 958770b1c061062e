#pragma once

#include <map>
#include <mutex>

#include "ferry/cell.hpp"
#include "ferry/rule.hpp"

namespace ferry {

/// How an optimiser treats one parameter.
struct Treatment {
  std::vector<std::shared_ptr<const detail::Stage>> stages;
  bool is_frozen = false;
};

using Treatments = std::vector<Treatment>;

/// Cells that are in no file and no `state`, and that a moved optimiser starts afresh.
struct Unsaved {
  State skipped_updates;
  /// By position, for the parameters that were cast to f16 or bf16 after `setup`.
  std::map<size_t, State> masters = {};
};

/// The part of an optimiser that can change but is not among its fields. It has to behave as the
/// cells do: copies share it, a moved optimiser has its own, and compiled steps notice a change. A
/// move only replaces cells, so the settings are filed under one of them, the `owner`.
class Settings {
 public:
  Settings() = default;
  explicit Settings(Treatments first);

  /// Inside `compile`, the plan then lasts until the next `write`.
  std::shared_ptr<const Treatments> read(const TensorCell& owner) const;
  void write(const TensorCell& owner, Treatments treatments) const;
  /// It lasts as long as the owner.
  Unsaved& unsaved(const TensorCell& owner) const;
  /// Lets this copy keep the present settings if its cells are replaced.
  void prepare_to_move(const TensorCell& owner);

 private:
  struct Version {
    std::shared_ptr<const Treatments> treatments;
    ModeSwitch guard = {};
    std::shared_ptr<Unsaved> unsaved = {};
  };
  struct Family {
    std::mutex mutex;
    std::map<std::weak_ptr<detail::CellData>, Version, std::owner_less<>> versions;
  };

  /// The caller holds the mutex.
  Version& version(const TensorCell& owner) const;

  std::shared_ptr<Family> family_;
  std::shared_ptr<const Treatments> inherited_;
};

}  // namespace ferry
