#include "api.hpp"

#include <fmt/format.h>

namespace ferry::core::cudnn {

std::string explain(int status) {
  // Version 9 numbered them anew, with a thousand for each kind.
  constexpr struct {
    int before_9, since_9;
    const char* text;
  } meanings[] = {
      {1, 1001, "not initialised"},
      {14, 1002, "its parts differ in version"},
      {-1, 1008, "a part of it did not load"},
      {2, 4004, "out of memory"},
      {6, 3007, "it has no code for this GPU"},
      {3, 2000, "bad parameter"},
      {9, 3000, "not supported"},
      {4, 4000, "internal error"},
      {8, 5000, "execution failed"},
  };
  for (const auto& [before_9, since_9, text] : meanings) {
    if (status == before_9 || status == since_9 || status / 1000 * 1000 == since_9) {
      return fmt::format("{} (cuDNN status {})", text, status);
    }
  }
  return fmt::format("cuDNN status {}", status);
}

}  // namespace ferry::core::cudnn
