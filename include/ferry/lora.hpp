#pragma once

// Fine-tuning by low-rank adaptation: each chosen Dense keeps its weight, and learns a
// LowRankUpdate.
//
//     const auto tuned = with_lora(model, {.rank = 8});
//     const auto trained = lora_parameters(tuned);
//     const Optimiser optimiser = setup(AdamW{}, trained);
//     update(optimiser, trained, with_gradient(loss_of_tuned, trained).gradients);

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ferry/export.hpp"
#include "ferry/model.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

struct LoraOptions {
  int64_t rank = 8;
  std::optional<double> alpha = {};  ///< The update's scale is alpha / rank; by default 2.
  /// The layers' paths or their last parts, as "q_proj". By default every Dense.
  std::vector<std::string> targets = {};
};

namespace detail {
void add_lora(const Fields& fields, const LoraOptions& options);
std::map<std::string, Param> lora_parameters(const Fields& fields);
void merge_lora(const Fields& fields);
void save_adapter(const Fields& fields, const std::string& folder, const std::string& base_model);
void load_adapter(const Fields& fields, const std::string& folder);
}  // namespace detail

/// A model that shares this one's parameters and gives the same results, until it is trained.
/// Throws if a target names no Dense, or if one has an update already.
template <detail::HasFields Model>
[[nodiscard]] Model with_lora(Model model, const LoraOptions& options = {}) {
  detail::add_lora(detail::Fields(model), options);
  return model;
}

/// The updates' parameters alone, by their paths: a model for `setup`, `with_gradient` and
/// `update`.
template <detail::AnyModel Model>
std::map<std::string, Param> lora_parameters(const Model& model) {
  return detail::lora_parameters(detail::Fields(model));
}

/// A model with each update added to a weight of its own, which is no longer quantized or tied.
template <detail::HasFields Model>
[[nodiscard]] Model with_merged_lora(Model model) {
  detail::merge_lora(detail::Fields(model));
  return model;
}

/// Writes the updates into a folder, as PEFT does: adapter_config.json, which names `base_model`,
/// and adapter_model.safetensors.
template <detail::AnyModel Model>
void save_adapter(const Model& model, const std::string& folder,
                  const std::string& base_model = {}) {
  detail::save_adapter(detail::Fields(model), folder, base_model);
}

/// `with_lora`, from such a folder. Any of PEFT's other methods is refused by name.
template <detail::HasFields Model>
[[nodiscard]] Model with_adapter(Model model, const std::string& folder) {
  detail::load_adapter(detail::Fields(model), folder);
  return model;
}

}  // namespace ferry
FERRY_EXPORT_END
