// Folders of cases in ONNX's layout: a model.onnx, and sets of inputs with their outputs. Besides
// Debian's copy of ONNX's suite, FERRY_ONNX_SUITE may name another that has a `node` folder.

#include <algorithm>
#include <filesystem>
#include <iostream>

#include "support/comparing.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

namespace fs = std::filesystem;

const fs::path debian_suite = "/usr/share/libonnx-testdata/data";

fs::path suite() {
  const char* other = std::getenv("FERRY_ONNX_SUITE");
  return other != nullptr ? other : debian_suite;
}

std::vector<fs::path> folders_in(const fs::path& folder) {
  std::vector<fs::path> folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_directory()) folders.push_back(entry);
  }
  std::sort(folders.begin(), folders.end());
  return folders;
}

Tensors tensors_in(const fs::path& set, const std::string& kind, size_t count) {
  Tensors tensors;
  for (size_t i = 0; i < count; ++i) {
    tensors.push_back(read_onnx_tensor(set / (kind + "_" + std::to_string(i) + ".pb")));
  }
  return tensors;
}

/// By the suite's own tolerances: `slack` plus a thousandth of the value, or 2^-6 of it for bf16.
::testing::AssertionResult agrees(const Tensor& found, const Tensor& expected, double slack) {
  if (found.dtype() != expected.dtype() || found.shape() != expected.shape()) {
    return ::testing::AssertionFailure() << "found " << found << "\nexpected " << expected;
  }
  if (!is_floating(found.dtype())) {
    if (found.to_vector<int64_t>() == expected.to_vector<int64_t>())
      return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "found " << found << "\nexpected " << expected;
  }
  const double share = found.dtype() == DType::bf16 ? 0x1p-6 : 1e-3;
  const std::vector<double> a = values_of(found), b = values_of(expected);
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    if (std::isfinite(b[i]) && std::abs(a[i] - b[i]) <= slack + share * std::abs(b[i])) continue;
    return ::testing::AssertionFailure()
           << to_string(found.dtype()) << " element " << i << " is " << a[i] << ", not " << b[i];
  }
  return ::testing::AssertionSuccess();
}

void check_set(const OnnxModel& model, const fs::path& set, const Target& target, double slack) {
  SCOPED_TRACE(target.compiled ? "compiled" : "eager");
  Tensors inputs = tensors_in(set, "input", model.inputs().size());
  for (Tensor& input : inputs) input = input.to(target.device);
  const auto run = [&](const Tensors& x) { return model.run(x); };
  const Tensors outputs = target.compiled ? compile(run)(inputs) : run(inputs);
  const Tensors expected = tensors_in(set, "output", outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    EXPECT_TRUE(agrees(outputs[i], expected[i], slack)) << "output " << i;
    EXPECT_EQ(outputs[i].device().name(), get_device(inputs).name());
  }
}

void check_case(const fs::path& folder, const Device& device, double slack) {
  const OnnxModel model = to(load_onnx(folder / "model.onnx"), device);
  for (const fs::path& set : folders_in(folder)) {
    if (model.can_compile()) check_set(model, set, {device, true}, slack);
    // PoCL is slow to compile, and a plan needs the fewer kernels.
    if (!model.can_compile() || !compiles_slowly(device))
      check_set(model, set, {device, false}, slack);
  }
}

/// Of a model; of a tensor, as ONNX 1.12 stored bf16 as uint16; or of an ambiguous Resize.
bool is_refusal(const std::string& message) {
  const auto says = [&](const char* part) { return message.find(part) != std::string::npos; };
  return says("ferry does not support") || says("unsupported type uint16") ||
         says("runtimes disagree");
}

/// Its outputs are what NumPy's generator drew. Other tests check ferry's distributions.
bool is_random(const fs::path& folder) {
  const std::string name = folder.filename();
  return name.starts_with("test_bernoulli") || (name.starts_with("test_training_dropout") &&
                                                name.find("zero_ratio") == std::string::npos);
}

/// A case that is not refused must pass, eagerly and compiled. Gives the number that did.
int passed_among(const std::vector<fs::path>& cases, const Device& device, double slack = 1e-7) {
  const ::testing::TestResult& result =
      *::testing::UnitTest::GetInstance()->current_test_info()->result();
  int passed = 0, refused = 0, skipped = 0;
  for (const fs::path& folder : cases) {
    if (is_random(folder)) {
      ++skipped;
      continue;
    }
    SCOPED_TRACE(folder.filename().string() + " on " + device.name());
    const int failures = result.total_part_count();
    try {
      check_case(folder, device, slack);
      passed += result.total_part_count() == failures ? 1 : 0;
    } catch (const Error& error) {
      EXPECT_TRUE(is_refusal(error.what())) << error.what();
      refused += is_refusal(error.what()) ? 1 : 0;
    }
  }
  std::cout << device.name() << ": " << passed << " passed, " << refused << " were refused and "
            << skipped << " were skipped as random, of " << cases.size() << "\n";
  return passed;
}

// Their sums are longer than the suite's, so an output that is close to 0 has more noise.
TEST(Exported, NetworksGiveWhatTheyGaveAtHome) {
  const std::vector<fs::path> cases = folders_in(beside_program("fixtures/exported"));
  for (const Device& device : devices()) {
    if (compiles_slowly(device)) continue;
    EXPECT_EQ(passed_among(cases, device, 2e-6), cases.size());
  }
}

class Suite : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!fs::exists(suite())) GTEST_SKIP() << suite() << " is missing: install libonnx-testdata";
  }
};

TEST_F(Suite, NodeCasesPassOrAreRefused) {
  EXPECT_GE(passed_among(folders_in(suite() / "node"), Device()), 841);
}

TEST_F(Suite, ModelsFromPyTorchAllPass) {
  for (const char* part : {"pytorch-converted", "pytorch-operator"}) {
    const std::vector<fs::path> cases = folders_in(suite() / part);
    EXPECT_EQ(passed_among(cases, Device()), cases.size());
  }
}

/// In parts, so that GoogleTest's shards can share them out.
class GpuSuite : public Suite, public ::testing::WithParamInterface<size_t> {
 public:
  static constexpr size_t parts = 16;
};

TEST_P(GpuSuite, PassesWhatTheCpuPasses) {
  if (devices().size() == 1) GTEST_SKIP() << "there is no GPU or OpenCL device";
  std::vector<fs::path> all = folders_in(suite() / "node");
  for (const fs::path& folder : folders_in(suite() / "pytorch-converted")) all.push_back(folder);
  for (const Device& device : devices()) {
    if (device == Device()) continue;
    const size_t step = compiles_slowly(device) ? 23 : 1;
    std::vector<fs::path> cases;
    for (size_t i = GetParam() * step; i < all.size(); i += parts * step) cases.push_back(all[i]);
    // A device without f64 may refuse the cases that need it.
    const auto passed = passed_among(cases, device);
    if (has_f64(device)) {
      EXPECT_EQ(passed, passed_among(cases, Device()));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Part, GpuSuite, ::testing::Range(size_t{0}, GpuSuite::parts));

}  // namespace
}  // namespace ferry::testing
