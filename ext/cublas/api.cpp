#include "api.hpp"

#include <fmt/format.h>

namespace ferry::core::cublas {

std::string explain(int status) {
  constexpr std::pair<int, const char*> meanings[] = {
      {1, "not initialised"},   {3, "out of memory"},
      {7, "invalid value"},     {8, "it has no code for this GPU"},
      {13, "execution failed"}, {14, "internal error"},
      {15, "not supported"},
  };
  for (const auto& [code, meaning] : meanings) {
    if (code == status) return fmt::format("{} (cuBLAS status {})", meaning, status);
  }
  return fmt::format("cuBLAS status {}", status);
}

}  // namespace ferry::core::cublas
