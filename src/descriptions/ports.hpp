#pragma once

#include "base/json.hpp"
#include "ferry/onnx.hpp"

namespace ferry {

/// A list of `name`, `dtype` and `shape`. An open size is its name, and what is unknown is null.
inline core::Json json_of(const std::vector<OnnxPort>& ports) {
  using core::Json;
  Json list = Json::array();
  for (const OnnxPort& port : ports) {
    Json shape = port.shape ? Json::array() : Json();
    for (const OnnxAxis& axis : port.shape.value_or(std::vector<OnnxAxis>())) {
      shape.push_back(axis.size >= 0      ? Json(axis.size)
                      : axis.name.empty() ? Json()
                                          : Json(axis.name));
    }
    list.push_back({{"name", port.name},
                    {"dtype", port.dtype ? Json(to_string(*port.dtype)) : Json()},
                    {"shape", shape}});
  }
  return list;
}

}  // namespace ferry
