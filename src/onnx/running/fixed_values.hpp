#pragma once

// What follows from constants and sizes alone, such as a mask, is kept from call to call.

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "ferry/tensor.hpp"
#include "platform/forks.hpp"

namespace ferry::onnx {

/// What a piece leaves for later nodes besides its plan's results. With that known, a call that is
/// like an earlier one need not go through its nodes.
struct PieceSummary {
  struct Output {
    Tensor constant;  ///< Holds nothing for a result, and in a branch that was not taken.
    bool is_result;
    std::optional<DType> declared_half;
  };

  uint64_t identity;
  std::vector<Output> outputs = {};
};

/// Those that fixed nodes give to other nodes, and the constants that those read. They are for
/// when gradients are recorded, and no plan stands for the nodes.
struct FixedValues {
  struct One {
    Tensor on_host;
    std::optional<DType> declared_half;
    Tensor on_device = {};  ///< Holds nothing for a single number.
  };

  std::string key;  ///< All that they follow from.
  std::map<int, One> by_number = {};
};

class LatestFixedValues {
 public:
  /// Null unless they have that key.
  std::shared_ptr<const FixedValues> find(const std::string& key) const {
    const core::Lock lock(mutex_);
    return latest_ && latest_->key == key ? latest_ : nullptr;
  }

  void keep(FixedValues values) {
    auto kept = std::make_shared<const FixedValues>(std::move(values));
    const core::Lock lock(mutex_);
    latest_ = std::move(kept);
  }

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const FixedValues> latest_;
};

}  // namespace ferry::onnx
