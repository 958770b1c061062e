#include <csignal>
#include <cstdio>
#include <string_view>

#include "base/parallel.hpp"
#include "ranks.hpp"

namespace ferry::testing {
namespace {

const Ranks* joined = nullptr;

/// Things that rank 1 does while the others wait for it, and that are seen only from outside.
int act(std::string_view deed) {
  if (deed == "report") {
    std::printf("rank %d: %s, %d threads, %s\n", job().rank(), default_device().name().c_str(),
                core::thread_count(), job().transport(default_device()).c_str());
    return 0;
  }
  if (job().rank() == 1) {
    if (deed == "return") return 0;
    if (deed == "throw") throw Error("rank 1 gives up");
    if (deed == "freeze") std::raise(SIGSTOP);
  }
  return job().allreduce(zeros({})).item<int>();
}

}  // namespace

const Ranks& job() { return *joined; }

}  // namespace ferry::testing

int main(int argc, char** argv) {
  try {
    const ferry::Ranks ranks;
    ferry::testing::joined = &ranks;
    testing::InitGoogleTest(&argc, argv);
    return argc > 1 ? ferry::testing::act(argv[1]) : RUN_ALL_TESTS();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
