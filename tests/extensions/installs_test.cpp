// Broken installs: ferry survives each, and names the file, the cause and a remedy.

#include <dlfcn.h>

#include <fstream>

#include "ferry/device.hpp"
#include "machine.hpp"
#include "plugins/discovery.hpp"

namespace ferry::core {
namespace {

namespace fs = std::filesystem;

class Installs : public Machine {
 protected:
  void expect_rejected(const std::string& extension, const std::string& file,
                       const std::string& cause) {
    const ExtensionStatus status = status_of(extension);
    EXPECT_FALSE(status.functional) << cause;
    EXPECT_EQ(status.path, file);
    EXPECT_THAT(status.reason, AllOf(HasSubstr(file), HasSubstr(cause)));
  }

  void expect_used(const std::string& extension, const std::string& file,
                   const std::string& version) {
    const ExtensionStatus status = status_of(extension);
    EXPECT_TRUE(status.functional) << status.reason;
    EXPECT_EQ(status.path, file);
    EXPECT_EQ(status.version, version);
  }
};

struct Fault {
  const char* settings;
  const char* cause;
};

TEST_F(Installs, NothingInstalled) {
  EXPECT_THAT(status_of("cuda").reason, HasSubstr("libcuda.so.1"));
  EXPECT_THAT(status_of("cudnn").reason, HasSubstr("not found"));
  EXPECT_THAT(status_of("cublas").reason, HasSubstr("not found"));
  EXPECT_THAT(status_of("opencl").reason, HasSubstr("no OpenCL driver"));
  EXPECT_THAT(status_of("tpu").reason, HasSubstr("no extension named \"tpu\""));
}

TEST_F(Installs, BrokenDrivers) {
  for (const auto& [settings, cause] : std::initializer_list<Fault>{
           {"init=34", "link stub"},
           {"init=100", "sees no device"},
           {"devices=0", "sees no device"},
           {"init=802", "not ready"},
           {"init=803", "kernel module"},
           {"init=804", "forward-compatibility"},
           {"init=999", "CUDA error 999"},
           {"version=10020", "runs CUDA 10.2, and ferry needs 11.0"},
           {"fault=abort", "crashed (Aborted) while starting, saying \"Unable to load"},
           {"fault=exit", "exit code 7"},
           {"fault=no_compiler", "libnvidia-ptxjitcompiler"},
           {"fault=wrong", "wrong answer"}}) {
    expect_rejected("cuda", install_driver(settings), cause);
  }
  const std::string driver = install_driver();
  expect_used("cuda", driver, "12.4");
  remove_symbol(driver, "cuGraphLaunch");
  expect_rejected("cuda", driver, "lacks the symbol cuGraphLaunch");
  make_foreign(driver);
  expect_rejected("cuda", driver, "wrong architecture: it is for POWER");
  fs::resize_file(install_driver(), 5000);
  expect_rejected("cuda", driver, "while being loaded");
}

TEST_F(Installs, BrokenCudnns) {
  install_driver();
  for (const auto& [settings, cause] : std::initializer_list<Fault>{
           {"version=4007", "4.0.7 (version 4007) is too old; ferry works with 7.6"},
           {"version=100100", "10.1.0 (version 100100) is too new"},
           {"version=8907", "named as cuDNN 9, but holds 8.9.7"},
           {"cudart=11080", "needs libcublasLt.so.11"},
           {"fault=mismatch", "libcudnn_graph.so.9 does not match"},
           {"fault=abort", "crashed (Aborted) while running a first convolution forward"},
           {"fault=wrong", "wrong answer: element 287 of convolution weight gradient"},
           {"fault=refuses", "not supported (cuDNN status 3002)"}}) {
    expect_rejected("cudnn", install_cudnn(9, settings), cause);
  }
  const std::string front = install_cudnn(9);
  remove_symbol(root / "first/libcudnn_cnn.so.9", "cudnnConvolutionBackwardData");
  expect_rejected("cudnn", front, "lacks the symbol cudnnConvolutionBackwardData");
  make_foreign(root / "first/libcudnn_ops.so.9");
  expect_rejected("cudnn", front, "libcudnn_ops.so.9 has the wrong architecture");
  for (const std::string part : {"libcudnn_heuristic.so.9", "libcudnn_graph.so.9"}) {
    fs::remove(root / "first" / part);
    expect_rejected("cudnn", front, "lacks " + part);
    EXPECT_EQ(status_of("cudnn").version, "9.1.0");
  }
}

TEST_F(Installs, CudnnMustSuitTheDriverAndTheGpu) {
  const struct {
    const char* driver;
    int major;
    const char* cudnn;
    const char* cause;
  } cases[] = {
      {"", 7, "version=7401", "7.4.1 (version 7401) is too old"},
      {"", 4, "version=4007", "too old"},
      {"sm=80", 7, "", "cuDNN 7.6.5 is for GPUs up to sm_75, and this one is sm_80"},
      {"sm=100", 8, "", "up to sm_90"},
      {"sm=70", 9, "version=91100", "from sm_75"},
      {"version=11080", 9, "", "built for CUDA 12, and the driver runs CUDA 11.8"},
      // A library's own fault comes before the lack of a GPU.
      {"version=11080 init=100", 9, "", "built for CUDA 12"},
  };
  for (const auto& [driver, major, cudnn, cause] : cases) {
    fs::remove_all(root / "first");
    install_driver(driver);
    expect_rejected("cudnn", install_cudnn(major, cudnn), cause);
  }
}

TEST_F(Installs, MixedCudnnsAreRefusedWithBothFiles) {
  install_driver();
  const std::string stray =
      install("cudnn", "other/libcudnn_engines_tensor_ir.so.9", "version=92300");
  const std::string front = install_cudnn(9, "version=92000 opens=" + stray);
  expect_rejected("cudnn", front, "mixed with " + stray);
}

TEST_F(Installs, BrokenCublases) {
  install_driver();
  for (const auto& [settings, cause] :
       std::initializer_list<Fault>{{"major=10", "10.1.2 is too old"},
                                    {"major=14", "too new"},
                                    {"major=13", "built for CUDA 13"},
                                    {"fault=abort", "while running a first matmul"},
                                    {"fault=wrong", "wrong answer"}}) {
    expect_rejected("cublas", install("cublas", "first/libcublasLt.so.12", settings), cause);
  }
  expect_used("cublas", install("cublas", "first/libcublasLt.so.12", ""), "12.1.2");
}

TEST_F(Installs, BrokenOpenclDrivers) {
  fs::create_directory(root / "vendors");
  std::ofstream(root / "vendors/fake.icd") << "libfake-opencl.so\n";
  for (const auto& [settings, cause] :
       std::initializer_list<Fault>{{"devices=0", "sees no device"},
                                    {"version=1.1", "Fake GPU has OpenCL 1.1"},
                                    {"fault=abort", "crashed (Aborted) while listing its devices"},
                                    {"", "clCreateContext failed: the device is not available"}}) {
    expect_rejected("opencl", install("opencl", "first/libfake-opencl.so", settings), cause);
  }
}

TEST_F(Installs, MesasOpenclSaysThatItMustBeEnabled) {
  variables["OCL_ICD_VENDORS"] = install("opencl", "first/libRusticlOpenCL.so.1", "devices=0");
  EXPECT_THAT(status_of("opencl").fix, HasSubstr("Set RUSTICL_ENABLE"));
  variables["RUSTICL_ENABLE"] = "iris";
  EXPECT_THAT(status_of("opencl").reason, HasSubstr("sees no device"));
}

TEST_F(Installs, AnOpenclDriverWithTwoNamesCountsOnce) {
  variables["OCL_ICD_VENDORS"] = install("opencl", "first/libfake-opencl.so.1.0", "devices=0");
  variables["OCL_ICD_FILENAMES"] = "libfake-opencl.so.1";
  fs::create_symlink("libfake-opencl.so.1.0", root / "first/libfake-opencl.so.1");
  run([] { EXPECT_TRUE(extension_status("opencl").others.empty()); });
}

TEST_F(Installs, NvidiasOpenclNeedsNoIcdFile) {
  variables["OCL_ICD_VENDORS"] = variables["OPENCL_VENDOR_PATH"] = "";
  const std::string driver = install("opencl", "first/libnvidia-opencl.so.1", "devices=0");
  EXPECT_THAT(run_command({"doctor"}).out, HasSubstr(driver + ": the driver sees no device"));
}

TEST_F(Installs, HangsAreCutShort) {
  install_driver();
  ASSERT_TRUE(status_of("cuda").functional);
  variables["FERRY_PROBE_TIMEOUT"] = "1";
  expect_rejected("cudnn", install_cudnn(7, "fault=hang"), "hung: there was no answer in 1");
  expect_rejected("cuda", install_driver("fault=hang"), "hung");
  variables["OCL_ICD_VENDORS"] = install("opencl", "libfake-opencl.so", "fault=hang");
  expect_rejected("opencl", variables["OCL_ICD_VENDORS"], "hung");
}

TEST_F(Installs, ARejectedInstallGivesWayToTheNext) {
  install_driver("init=34");
  install_cudnn(9, "fault=abort");
  expect_used("cuda", install("cuda", "second/libcuda.so.1", ""), "12.4");
  expect_used("cudnn", install_cudnn(8, "", "second"), "8.9.7");
}

TEST_F(Installs, NoDecisionOutlivesItsCause) {
  const std::string front = install_cudnn(8);
  EXPECT_THAT(status_of("cudnn").reason, HasSubstr("cuDNN loads, but CUDA does not work"));
  install_driver();
  expect_used("cudnn", front, "8.9.7");
  install("cudnn", "first/libcudnn_cnn_train.so.8", "version=8907 fault=abort");
  expect_rejected("cudnn", front, "crashed");
  install_cudnn(8);
  expect_used("cudnn", front, "8.9.7");

  variables["CUDA_VISIBLE_DEVICES"] = "";
  EXPECT_THAT(status_of("cuda").reason, HasSubstr("sees no device"));
  variables.erase("CUDA_VISIBLE_DEVICES");
  expect_used("cudnn", front, "8.9.7");
  install_driver("sm=120");
  expect_rejected("cudnn", front, "sm_120");
}

TEST_F(Installs, APassIsRememberedButTheCacheIsOnlyAHint) {
  const std::string driver = install_driver();
  expect_used("cuda", driver, "12.4");
  // No child could answer in this time.
  variables["FERRY_PROBE_TIMEOUT"] = "0.0001";
  expect_used("cuda", driver, "12.4");
  variables.erase("FERRY_PROBE_TIMEOUT");

  const fs::path entry = entries_of(root / "cache/probes").at(0);
  edit(entry, [](std::string& bytes) { bytes.replace(bytes.find("12.4"), 4, "66.6"); });
  expect_used("cuda", driver, "12.4");
  for (const int size : {100, 0}) {
    fs::resize_file(entry, size);
    expect_used("cuda", driver, "12.4");
  }
  variables["FERRY_CACHE_DIR"] = entry / "not-a-folder";
  expect_used("cuda", driver, "12.4");
}

TEST_F(Installs, ACudnnThatTheProcessHasIsAdopted) {
  install_driver();
  install_cudnn(9);
  const std::string own = install_cudnn(9, "version=91900", "wheel");
  run([&] {
    ASSERT_NE(dlopen((root / "wheel/libcudnn_graph.so.9").c_str(), RTLD_NOW), nullptr);
    EXPECT_TRUE(functional("cudnn")) << why_not("cudnn");
    EXPECT_EQ(extension_status("cudnn").path, own);
  });
}

TEST_F(Installs, CudnnDirIsTheOnlyPlaceLookedIn) {
  install_driver();
  install_cudnn(9);
  variables["FERRY_CUDNN_DIR"] = root / "mine";
  EXPECT_THAT(status_of("cudnn").reason,
              HasSubstr("no libcudnn.so.N in " + (root / "mine").string()));
  expect_used("cudnn", install_cudnn(7, "", "mine/lib"), "7.6.5");
}

TEST_F(Installs, LibrariesAreFoundWhereInstallersPutThem) {
  const std::vector<std::string> expected = {
      install("cublas", "loader/libexample.so.12", ""),
      install("cublas", "loader/libexample.so.9", ""),
      install("cublas", "toolkit/lib64/libexample.so.13", ""),
      install("cublas", "conda/lib/libexample.so.11", ""),
      install("cublas", "target/nvidia/cublas/lib/libexample.so.12", ""),
      install("cublas", "venv/lib/python3.12/site-packages/nvidia/cu13/lib/libexample.so.13", ""),
      install("cublas", "python/lib/python3/dist-packages/nvidia/cublas/lib/libexample.so.12", "")};
  install("cublas", "toolkit/lib64/stubs/libexample.so.13", "");
  install("cublas", "libexample.so.1", "");
  fs::create_directory_symlink("lib64", root / "toolkit/lib");
  variables = {{"LD_LIBRARY_PATH", ":" + (root / "loader").string()},
               {"CUDA_HOME", root / "toolkit"},
               {"CONDA_PREFIX", root / "conda"},
               {"PYTHONPATH", root / "target"},
               {"VIRTUAL_ENV", root / "venv"},
               {"PATH", root / "python/bin"},
               {"FERRY_LIBRARY_PATH", ""}};
  run([&] {
    fs::current_path(root);
    EXPECT_EQ(find_libraries("libexample.so."), expected);
    EXPECT_THAT(find_libraries("libresolv.so."), Not(testing::IsEmpty()));
  });
}

}  // namespace
}  // namespace ferry::core
