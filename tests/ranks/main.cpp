#include <cstdio>

#include "deeds.hpp"
#include "ranks.hpp"

namespace ferry::testing {
namespace {

const Ranks* joined = nullptr;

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
