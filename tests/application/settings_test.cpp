// Through the C API, which calls the C++ functions of the same names.

#include <ferry/ferry.h>
#include <gmock/gmock.h>
#include <omp.h>

#include <future>

#include "support/model_checks.hpp"
#include "support/processes.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;

TEST(Settings, ThreadsHoldForEveryThreadAndLeaveOpenMpAlone) {
  const std::string at_first = Device().description();
  const int programs_own = omp_get_max_threads();
  for (const int count : {1, 5}) {
    ASSERT_EQ(ferry_set_threads(count), FERRY_OK);
    // A new thread has no team yet, and keeps the one that it starts.
    const auto work = [] {
      const int64_t before = threads_in_process();
      EXPECT_EQ(sum(ones({1 << 20}) * rand({1 << 20}) * 0 + 1).item<float>(), 1 << 20);
      return threads_in_process() - before;
    };
    // In a child, since LLVM's runtime would reuse the threads of other tests.
    in_child([&] { EXPECT_EQ(std::async(std::launch::async, work).get(), count - 1); });
  }
  EXPECT_THAT(Device().description(), EndsWith(" 5 threads"));
  EXPECT_EQ(omp_get_max_threads(), programs_own);
  set_threads(0);
  EXPECT_EQ(Device().description(), at_first);
}

TEST(Settings, TheCacheGoesWhereItIsTold) {
  if (!functional("onednn")) GTEST_SKIP() << "Without oneDNN the CPU has nothing to tune.";
  const Scratch cache;
  const auto tune = [](int64_t size) {
    const auto f = compile([](const Tensor& x) { return matmul(x, x); });
    profile_kernels([&] { f(ones({size, size})); });
  };
  ASSERT_EQ(ferry_set_cache_folder(cache.path("mine").c_str()), FERRY_OK);
  tune(97);
  ASSERT_THAT(cache.names(), ElementsAre("mine"));

  std::filesystem::remove_all(cache.path("mine"));
  ASSERT_EQ(ferry_set_cache_folder(nullptr), FERRY_OK);
  tune(101);
  EXPECT_THAT(cache.names(), ElementsAre());
}

TEST(Settings, AHandlerGetsEachWarningOnceAndNothingIsPrinted) {
  unsetenv("FERRY_QUIET");
  const Scratch folder;
  const auto warn_about = [&](const std::string& name) {
    open_data(folder.write(name, ",x,y\n0,1,a\n1,2,b\n2,3,a\n3,4,b\n"),
              {.test = folder.path(name), .label = "y"});
  };
  using Warnings = std::vector<std::string>;
  Warnings warnings;
  const auto keep = [](const char* warning, void* list) {
    static_cast<Warnings*>(list)->emplace_back(warning);
  };
  ::testing::internal::CaptureStderr();
  ferry_set_warning_handler(keep, &warnings);
  warn_about("handled.csv");
  warn_about("handled.csv");
  ferry_set_warning_handler(nullptr, nullptr);
  warn_about("printed.csv");
  const std::string printed = ::testing::internal::GetCapturedStderr();
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("handled.csv: column 1 has no name")));
  EXPECT_THAT(printed, ::testing::AllOf(HasSubstr("printed.csv"), Not(HasSubstr("handled.csv"))));
}

}  // namespace
}  // namespace ferry::testing
