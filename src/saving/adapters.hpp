#pragma once

namespace ferry {

/// The files of an adapter's folder.
constexpr const char* adapter_config = "adapter_config.json";
constexpr const char* adapter_weights = "adapter_model.safetensors";

}  // namespace ferry
