#pragma once

#include "ferry/model.hpp"
#include "ferry/saving.hpp"

namespace ferry {

/// The files of an adapter's folder.
constexpr const char* adapter_config = "adapter_config.json";
constexpr const char* adapter_weights = "adapter_model.safetensors";

/// The model that an adapter was trained over. What is not known is empty.
struct AdapterBase {
  std::string name;
  std::string revision = {};  ///< On the hub.
  std::string digest = {};    ///< Of its weights.
};

void write_adapter(const detail::Fields& fields, const std::string& folder,
                   const AdapterBase& base);

/// As `write_adapter` gave it, even if the config was edited since.
AdapterBase recorded_base(const std::string& weights_path);

}  // namespace ferry
