#include "api.hpp"

#include <fmt/format.h>

namespace ferry::core::nccl {

std::string explain(int status) {
  constexpr const char* meanings[] = {"success",
                                      "a call to CUDA failed",
                                      "a call to the system or the network failed",
                                      "internal error",
                                      "invalid argument",
                                      "invalid usage",
                                      "another rank has ended, or cannot be reached"};
  const bool is_known = status >= 0 && status < std::ssize(meanings);
  return fmt::format("{} (NCCL error {}; NCCL_DEBUG=WARN says more)",
                     is_known ? meanings[status] : "unknown error", status);
}

}  // namespace ferry::core::nccl
