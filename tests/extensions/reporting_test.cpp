// What people and programs are told: `ferry doctor`, functional and why_not, errors and warnings.

#include <fmt/format.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "ferry/ferry.hpp"
#include "machine.hpp"
#include "platform/machine/gpus.hpp"

namespace ferry::core {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

class Reporting : public Machine {
 protected:
  Json doctor(const std::string& program = FERRY_BUILD_DIR "/bin/ferry") {
    const Outcome outcome = run_command({"doctor", "--json"}, program);
    EXPECT_EQ(outcome.exit_code, 0);
    EXPECT_EQ(outcome.err, "");
    return Json::parse(outcome.out);
  }
};

std::vector<float> convolved() {
  return conv(Tensor({1.f, 2.f, 3.f}, {1, 1, 3}), Tensor({1.f, 1.f}, {1, 1, 2})).to_vector<float>();
}

TEST_F(Reporting, DoctorShowsEveryInstallAndWhyItLost) {
  const std::string driver = install_driver();
  const std::string broken = install_cudnn(9, "fault=abort");
  const std::string used = install_cudnn(8);
  const std::string spare = install_cudnn(7, "", "second");
  const Json report = doctor();
  EXPECT_EQ(report["default_device"], "cuda:0");
  EXPECT_EQ(report["extensions"].size(), 10);
  EXPECT_EQ(report["extensions"]["cuda"]["path"], driver);
  const Json& cudnn = report["extensions"]["cudnn"];
  EXPECT_EQ(cudnn["functional"], true);
  EXPECT_EQ(cudnn["path"], used);
  EXPECT_EQ(cudnn["version"], "8.9.7");
  ASSERT_EQ(cudnn["others"].size(), 2);
  EXPECT_EQ(cudnn["others"][0]["path"], broken);
  EXPECT_EQ(cudnn["others"][1]["path"], spare);

  const Outcome text = run_command({"doctor", "--require", "cuda,cudnn"});
  EXPECT_EQ(text.exit_code, 0);
  EXPECT_THAT(text.out, AllOf(HasSubstr("Fake GPU 0, sm_75, 1.0 GB (the default)"),
                              HasSubstr("works: 8.9.7 at " + used), HasSubstr("crashed (Aborted)"),
                              HasSubstr("comes later"), HasSubstr("FERRY_LIBRARY_PATH=")));
}

TEST_F(Reporting, DoctorShowsEveryProblemOnAMachineWithNoGpu) {
  const std::string stub = install_driver("init=34");
  install_cudnn(7, "version=4007", "old");
  install("cublas", "first/libcublasLt.so.12", "");
  variables["FERRY_CUDNN_DIR"] = root / "old";
  const Json report = doctor();
  EXPECT_EQ(report["default_device"], "cpu");
  const Json& extensions = report["extensions"];
  EXPECT_EQ(extensions["cuda"]["path"], stub);
  EXPECT_EQ(extensions["cudnn"]["version"], "4.0.7");
  EXPECT_THAT(extensions["cudnn"]["reason"], HasSubstr("too old"));
  EXPECT_EQ(extensions["cublas"]["version"], "12.1.2");
  EXPECT_THAT(extensions["cublas"]["reason"], HasSubstr("link stub"));
  run([&] {
    EXPECT_FALSE(functional());
    EXPECT_EQ(why_not("cudnn"),
              fmt::format("{}. {}", extensions["cudnn"]["reason"].get<std::string>(),
                          extensions["cudnn"]["fix"].get<std::string>()));
    EXPECT_EQ(convolved(), std::vector<float>({3, 5}));
  });

  const Outcome required = run_command({"doctor", "--require", "cuda"});
  EXPECT_EQ(required.exit_code, 1);
  EXPECT_THAT(required.err, HasSubstr("link stub"));
  EXPECT_EQ(run_command({"doctor", "--require", "tpu"}).exit_code, 2);
  variables["FERRY_DEVICE"] = "cuda";
  EXPECT_THAT(doctor()["default_device_error"], HasSubstr("link stub"));
}

TEST_F(Reporting, ModulesComeFromBesideTheLibraryAndAreVersionChecked) {
  const std::string version = fmt::format(".so.{}.{}", FERRY_VERSION_MAJOR, FERRY_VERSION_MINOR);
  for (const fs::path file :
       {std::string("bin/ferry"), "lib/libferry" + version, "lib/ferry/libferry_core" + version}) {
    fs::create_directories((root / "moved" / file).parent_path());
    fs::copy_file(fs::path(FERRY_BUILD_DIR) / file, root / "moved" / file);
  }
  install("module", "moved/lib/ferry/cuda.so", fmt::format("major={}", FERRY_VERSION_MAJOR + 1));
  install("module", "moved/lib/ferry/cudnn.so", fmt::format("minor={}", FERRY_VERSION_MINOR + 1));
  install("module", "moved/lib/ferry/cublas.so", "minor=0");
  install("cuda", "moved/lib/ferry/opencl.so", "");
  install("module", "elsewhere/onednn.so", "");
  install("module", "elsewhere/ferry/onednn.so", "");
  variables["LD_LIBRARY_PATH"] = root / "elsewhere";
  const Json extensions = doctor(root / "moved/bin/ferry")["extensions"];
  EXPECT_THAT(extensions["cuda"]["reason"], HasSubstr("and ferry " FERRY_VERSION " is loaded"));
  EXPECT_THAT(extensions["cudnn"]["reason"], HasSubstr("cudnn.so needs ferry"));
  EXPECT_EQ(extensions["cublas"]["functional"], true);
  EXPECT_THAT(extensions["opencl"]["reason"], HasSubstr("lacks the symbol ferry_module"));
  EXPECT_THAT(extensions["onednn"]["reason"], HasSubstr("has no module"));
}

TEST_F(Reporting, AGpuWithNoRuntimeIsPointedOut) {
  const auto plug = [&](const std::string& slot, const char* vendor, const char* kind) {
    fs::create_directories(root / "bus" / slot);
    std::ofstream(root / "bus" / slot / "vendor") << vendor << "\n";
    std::ofstream(root / "bus" / slot / "class") << kind << "\n";
  };
  plug("0000:00:02.0", "0x8086", "0x030000");
  plug("0000:00:1f.0", "0x8086", "0x060100");
  plug("0000:01:00.0", "0x10de", "0x030200");
  plug("0000:02:00.0", "0x1002", "0x038000");
  plug("0000:03:00.0", "0x1a03", "0x030000");
  EXPECT_EQ(gpus_without_runtime({}, root / "bus").size(), 3);
  const std::vector<IdleGpu> idle =
      gpus_without_runtime(std::vector<int>{nvidia, amd}, root / "bus");
  ASSERT_EQ(idle.size(), 1);
  EXPECT_EQ(idle[0].description, "Intel GPU at PCI 0000:00:02.0");
  EXPECT_THAT(idle[0].fix, HasSubstr("intel-opencl-icd"));
}

TEST_F(Reporting, OnlyTheAutomaticChoiceFallsBackAndItSaysSo) {
  const auto program = [] {
    EXPECT_THAT(error_from([] { Device("cuda").name(); }), HasSubstr("libcuda.so.1"));
    EXPECT_THAT(error_from([] { (void)cuda(ones({2})); }), HasSubstr("libcuda.so.1"));
    for (int i = 0; i < 2; ++i) EXPECT_EQ(gpu(ones({2})).device().name(), "cpu");
  };
  const std::string warning = run(program);
  EXPECT_THAT(warning, AllOf(HasSubstr("using the CPU"), HasSubstr("libcuda.so.1")));
  EXPECT_EQ(std::count(warning.begin(), warning.end(), '\n'), 1);
  variables["FERRY_QUIET"] = "1";
  EXPECT_EQ(run(program), "");
}

TEST_F(Reporting, DisabledExtensionsAreNotLoaded) {
  install_driver();
  variables["FERRY_DISABLE"] = "onednn, cuda";
  run([] {
    EXPECT_THAT(why_not("cuda"), HasSubstr("FERRY_DISABLE"));
    EXPECT_EQ(convolved(), std::vector<float>({3, 5}));
    EXPECT_FALSE(is_loaded("cuda.so") || is_loaded("libcuda") || is_loaded("libdnnl"));
  });
}

TEST_F(Reporting, AProgramThatNeverAsksForAGpuLoadsNothingForOne) {
  install_driver();
  install_cudnn(9);
  run([] {
    EXPECT_EQ(convolved(), std::vector<float>({3, 5}));
    for (const char* name : {"libcu", "cuda.so", "cudnn.so", "cublas.so", "vulkan", "opencl.so"}) {
      EXPECT_FALSE(is_loaded(name)) << name;
    }
  });
}

TEST_F(Reporting, ABrokenOpenclDriverCostsOnlyItsOwnDevices) {
  use_real("opencl");
  if (IsSkipped()) return;
  variables["FERRY_DISABLE"] = "cuda";
  variables["OCL_ICD_FILENAMES"] = install("opencl", "libfake-opencl.so", "fault=abort");
  run([] {
    const ExtensionStatus status = extension_status("opencl");
    EXPECT_THAT(status.others,
                testing::Contains(testing::Field(&OtherInstall::verdict, HasSubstr("crashed"))));
    // A search for a GPU does not start a driver for the CPU.
    EXPECT_EQ(functional(), !status.has_only_cpus);
    EXPECT_FALSE(status.has_only_cpus && is_loaded("libpocl"));
    EXPECT_EQ(Device("opencl").name(), "opencl:0");
    EXPECT_FALSE(is_loaded("libfake"));
  });
}

}  // namespace
}  // namespace ferry::core
