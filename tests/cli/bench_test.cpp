#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <random>

#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class Bench : public ::testing::Test {
 protected:
  /// Returns the exit status.
  int bench(const std::string& arguments) {
    const std::string line =
        fmt::format("cd '{}' && OMP_NUM_THREADS=1 FERRY_CACHE_DIR=cache '{}' bench {} >out 2>err",
                    scratch.folder(), beside_program("../bin/ferry"), arguments);
    const int status = std::system(line.c_str());
    out = contents_of(scratch.path("out"));
    err = contents_of(scratch.path("err"));
    return WEXITSTATUS(status);
  }

  /// Each case's arguments after the driver's name.
  std::vector<std::string> listed(const std::string& arguments) {
    EXPECT_EQ(bench("--mode=L " + arguments), 0) << err;
    std::vector<std::string> cases;
    std::istringstream lines(out);
    for (std::string line; std::getline(lines, line);) {
      if (const size_t driver = line.find("conv "); driver != line.npos)
        cases.push_back(line.substr(driver + 5));
    }
    return cases;
  }

  Scratch scratch;
  std::string out, err;
};

TEST_F(Bench, WorksOutTheSizesThatADescriptorLeavesOut) {
  EXPECT_THAT(
      listed("--conv mb8_oc6ic3_ih32oh16kh5sh2_n'\"a:b*2\"' g2ic4iw9oc6kw2dw2pw1 ic1id4oc1kd2 "
             "ic2ih7iw5oc2kh3kw1sh2 ic2ih4iw4oc2kh1kw1"),
      ElementsAre("mb8ic3ih32oc6oh16kh5sh2ph1n\"a:b*2\"", "g2ic4iw9oc6ow8kw2pw1dw2",
                  "ic1id4oc1od3kd2pd0", "ic2ih7iw5oc2oh3ow5kh3kw1sh2sw1ph0pw0",
                  "ic2ih4oc2oh4kh1ph0"));
  EXPECT_THAT(listed("--deconv ic2iw4oc2kw3sw2pw1"), ElementsAre("ic2iw4oc2ow7kw3sw2pw1"));
}

TEST_F(Bench, ReadsNestedBatchFilesAndOldSpellings) {
  scratch.write("set/shapes", "# ic9iw9oc9kw9\nic1iw1oc1kw1 #ic8iw8oc8kw8\n");
  scratch.write("set/all",
                "--dir=fwd_d, \\\n  BWD_D --mb=1,\\\n3 --batch=shapes\n"
                "--reset --cfg=bf16bf16f32_wino --attr-post-ops='','sum;relu' --batch=shapes\n"
                "--dt= --match=sum.*ic1 --batch=shapes");
  const std::string shape = "ic1iw1oc1ow1kw1pw0";
  EXPECT_THAT(
      listed("--conv --mb=7 --batch=set/all"),
      ElementsAre("--dir=FWD_D mb1" + shape, "--dir=FWD_D mb3" + shape, "--dir=BWD_D mb1" + shape,
                  "--dir=BWD_D mb3" + shape, "--dt=bf16:bf16:f32 " + shape,
                  "--dt=bf16:bf16:f32 --attr-post-ops=sum+relu " + shape,
                  "--attr-post-ops=sum+relu " + shape));
  EXPECT_THAT(out, HasSubstr("\ntests:7 passed:0 skipped:0 mistrusted:0 unimplemented:0 "
                             "invalid_arguments:0 failed:0 listed:7\ntotal: "));
}

TEST_F(Bench, SaysWhatIsWrongWithItsArguments) {
  scratch.write("a", "--batch=b");
  scratch.write("b", "--batch=./a");
  const struct {
    const char* arguments;
    int status;
    const char* message;
  } cases[] = {{"--conv ic1iw2oc1kw3", 1, "an input of 2 with padding 0 and a kernel that spans 3"},
               {"--conv ic1iw2kw1", 1, "needs oc"},
               {"--conv ic1id2ih2oc1kd1kh1", 1, "both h and w"},
               {"--conv ic1iw2oc1kw1sw0", 1, "needs sw"},
               {"--conv ic1iw2oc1kw1zz3", 1, "no key at 'zz3'"},
               {"--conv ic99999999999999999999iw2oc1kw1", 1, "ic needs a whole number"},
               {"--conv ic1iw2oc1kw9999999999999dw9999999999999", 1, "past 2^56"},
               {"--conv --batch=a", 1, "includes itself"},
               {"--conv --batch=none", 1, "Cannot find the batch file 'none'"},
               {"--conv --batch=/dev/zero", 1, "not a batch file"},
               {"--conv --engine=opencl:99 ic1iw1oc1kw1", 1, "opencl:99"},
               {"--conv --speed=9", 2, "--speed=9: there is no such option"},
               {"--dir=BWD_D --conv", 2, "must come before"},
               {"--conv --dt=f33", 2, "found 'f33'"},
               {"--conv --attr-post-ops=relu:x", 2, "found 'x'"},
               {"--conv --attr-post-ops=rely", 2, "no post-op called 'rely'"},
               {"--conv --perf-template=%speed%", 2, "no entry %speed%"}};
  for (const auto& [arguments, status, message] : cases) {
    EXPECT_EQ(bench(arguments), status) << arguments;
    EXPECT_THAT(err, HasSubstr(message));
    EXPECT_EQ(out, "");
  }
}

TEST_F(Bench, GivesEachStatusWithItsReason) {
  const struct {
    const char* arguments;
    int status;
    const char* start;
  } cases[] = {
      {"ic1iw4oc1kw1", 0, "PASSED ("},
      {"mb0ic1iw4oc1kw1", 0, "PASSED ("},
      {"--strides=64x1x8:16x4x1:100x20x2 ic3iw6oc4kw2", 0, "PASSED ("},
      {"--stag=nchw --wtag=hwio --dtag=acdb g2ic4ih6oc6kh2", 0, "PASSED ("},
      {"--dt=u8:s8:s32 ic1iw4oc1kw1", 0, "SKIPPED (Data type not supported) ("},
      {"--stag=aBx16b ic1iw4oc1kw1", 0, "SKIPPED (Case not supported) ("},
      {"ic4000000iw4000000oc1kw1", 0, "SKIPPED (Not enough RAM) ("},
      {"ic40000000000iw40000000000oc1kw1", 0, "SKIPPED (Not enough RAM) ("},
      {"--skip-impl=ferry:onednn ic1iw4oc1kw1", 0, "SKIPPED (Skip-impl option hit) ("},
      {"--impl=cudnn ic1iw4oc1kw1", 1, "UNIMPLEMENTED (cpu has no candidate named like cudnn"},
      {"ic1iw9oc1ow2kw1pw0", 1, "INVALID_ARGUMENTS (input 9, output 2, kernel 1 and stride 1"},
      {"g2ic3iw4oc2kw1", 1, "INVALID_ARGUMENTS (2 groups do not divide 3 input"},
      {"--strides=8x1x1:: ic2iw4oc2kw1", 1, "INVALID_ARGUMENTS (the strides 8x1x1"}};
  for (const auto& [arguments, status, start] : cases) {
    EXPECT_EQ(bench(std::string("--conv ") + arguments), status) << arguments;
    EXPECT_THAT(out, StartsWith(std::string("0:") + start));
    EXPECT_THAT(out, HasSubstr(fmt::format(" failed:{} ", status)));
  }
}

TEST_F(Bench, TimesAndNamesTheWinner) {
  // Three windows of three taps, less the two on the padding; times 2 samples, 2 x 4 channels,
  // and 2.
  ASSERT_EQ(bench("--mode=P --conv --fix-times-per-prb=2 --impl=ferry -v1 ic2iw3oc4kw3pw1nx"), 0);
  EXPECT_THAT(
      out,
      ContainsRegex("^perf,cpu,ferry:gemm,x,--mode=P --conv --impl=ferry:gemm ic2iw3oc4ow3kw3pw1nx,"
                    "2.24e-07(,[-+.e0-9]+){5}\ntests:1 passed:1 .*\ntotal perf: min.ms.:"));
  EXPECT_THAT(err, HasSubstr(" us  ferry:gemm"));
  ASSERT_EQ(bench("--mode=F --deconv --perf-template=%dir%/%ops% ic2iw3oc4kw3sw2"), 0);
  EXPECT_THAT(out, StartsWith("FWD_B/288\n"));
}

/// Valid for the driver, with uneven padding that may be negative or larger than the kernel.
std::string random_descriptor(std::mt19937& random, bool is_deconvolution) {
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  const int groups = up_to(3);
  std::string text = fmt::format("g{}mb{}", groups, up_to(3));
  for (const char* side : {"ic", "oc"}) text += fmt::format("{}{}", side, groups * up_to(9));
  for (const char axis : std::string("dhw").substr(up_to(3) - 1)) {
    const int kernel = up_to(3), stride = up_to(3), gaps = up_to(2) - 1, pad = up_to(5) - 1;
    const int wide = (kernel - 1) * (gaps + 1) + up_to(5);
    const int narrow = (wide + pad - (kernel - 1) * (gaps + 1) - 1) / stride + up_to(2);
    text += fmt::format("i{0}{1}o{0}{2}k{0}{3}s{0}{4}d{0}{5}p{0}{6}", axis,
                        is_deconvolution ? narrow : wide, is_deconvolution ? wide : narrow, kernel,
                        stride, gaps, pad);
  }
  return text;
}

TEST_F(Bench, RandomProblemsPassByEitherKernel) {
  std::mt19937 random(4);
  const auto pick = [&](const char* option, std::vector<const char*> values) {
    return fmt::format("--{}={} ", option, values[random() % values.size()]);
  };
  for (const std::string driver : {"conv", "deconv"}) {
    std::string batch;
    for (int count = 0; count < 80; ++count) {
      batch += pick("dir", {"FWD_B", "FWD_D", "BWD_D", "BWD_W", "BWD_WB"});
      batch += pick("dt", {"f32", "f32", "f64", "f16", "bf16", "bf16:bf16:f32", "f32:f16:f32"});
      for (const char* tag : {"stag", "wtag", "dtag"}) batch += pick(tag, {"any", "abx", "axb"});
      batch += pick("attr-scales", {"", "", "", "src:common:0.5+wei:per_oc+dst:common:4"});
      batch += pick("attr-post-ops",
                    {"", "", "sum:0.5+relu:0.25", "relu6+ge:f16", "prelu:per_oc+gelu_erf",
                     "mul:s8:per_oc+add:f32:per_tensor+mish", "abs+sqrt+div:bf16:3+elu:2"});
      batch += random_descriptor(random, driver == "deconv") + "\n";
    }
    scratch.write("batch", batch);
    for (const char* impl : {"", "ferry"}) {
      EXPECT_EQ(bench(fmt::format("--{} --impl={} --batch=batch", driver, impl)), 0) << err;
      EXPECT_THAT(out, HasSubstr("tests:80 passed:80 "));
    }
  }
}

}  // namespace
}  // namespace ferry::testing
