#include <sys/mman.h>
#include <sys/resource.h>

#include <csignal>
#include <ferry/dlpack.hpp>

#include "io/tables/csv_rows.hpp"
#include "onnx/loading.hpp"
#include "platform/mapping.hpp"
#include "support/model_checks.hpp"
#include "support/processes.hpp"

namespace ferry::testing {
namespace {

namespace fs = std::filesystem;

/// A clock that ticks slowly could otherwise give a change the time of the first writing.
void make_old(const std::string& path) {
  fs::last_write_time(path, fs::last_write_time(path) - std::chrono::hours(1));
}

void cut_short(const std::string& path) { fs::resize_file(path, 0); }

void overwrite_the_middle(const std::string& path) {
  std::fstream(path).seekp(fs::file_size(path) / 2) << "changed";
}

class ChangingFiles : public ::testing::TestWithParam<void (*)(const std::string&)> {
 protected:
  std::string write(const std::string& name, const Tensor& x) const {
    write_npy(scratch.path(name), x);
    make_old(scratch.path(name));
    return scratch.path(name);
  }

  static ::testing::AssertionResult names(const std::string& path,
                                          const std::function<void()>& action) {
    return fails_with<FileError>(action, {path, "changed"});
  }

  Scratch scratch;
};

TEST_P(ChangingFiles, EveryUseOfAMappedTensorNamesItsFile) {
  const std::string path = write("x.npy", ones({256, 256}));
  const Tensor x = map_npy(path);
  const Param weight(x);
  const Dataset rows(x);
  const auto of_input = compile([](const Tensor& y) { return sum(y); });
  const auto of_weight = compile([&](const Tensor& y) { return sum(y * weight); });
  ASSERT_TRUE(holds(of_input(x) + of_weight(ones({})), {2 << 16}));

  GetParam()(path);
  const std::function<void()> uses[] = {
      [&] { sum(x); },
      [&] { matmul(x, x); },
      [&] { x.to_vector<float>(); },
      [&] { of_input(x); },
      [&] { of_weight(ones({})); },
      [&] { get_obs(rows, 200); },
      [&] { *DataLoader(rows, {.parallel = true}).begin(); },
      [&] { to_dlpack(x); },
      [&] { write_npy(scratch.path("copy"), x); },
      [&] {
        write_npz(scratch.path("copy"), {{"x", x}});
      },
      [&] {
        write_safetensors(scratch.path("copy"), {{"x", x}});
      },
  };
  for (const auto& use : uses) EXPECT_TRUE(names(path, use)) << "use " << &use - uses;
  for (const Device& device : devices()) {
    if (device != Device()) {
      EXPECT_TRUE(names(path, [&] { (void)x.to(device); })) << device.name();
    }
  }
  EXPECT_EQ(scratch.names(), std::set<std::string>{"x.npy"});
}

TEST_P(ChangingFiles, ACrashHandlerThatComesLaterDoesNotEndTheProgram) {
  const std::function<void(const Tensor&)> uses[] = {
      [](const Tensor& x) { sum(x); },
      [](const Tensor& x) { x.to_vector<float>(); },
      [](const Tensor& x) { get_obs(Dataset(x), 200); },
      [&](const Tensor& x) { write_npy(scratch.path("copy"), x); },
      [](const Tensor& x) { (void)x.to(devices().back()).to_vector<float>(); },
  };
  for (const auto& use : uses) {
    const std::string path = write("x.npy", ones({256, 256}));
    const Tensor x = map_npy(path);
    std::signal(SIGBUS, [](int) { std::abort(); });
    GetParam()(path);
    EXPECT_TRUE(names(path, [&] { use(x); })) << "use " << &use - uses;
  }
}

TEST_P(ChangingFiles, ALargeTrainingSetNamesItsFile) {
  const std::string path = write("x.npy", zeros({1100, 1 << 16}, DType::u8));
  write("y.npy", arange(1100) < 500);
  const Dataset data = open_data(scratch.folder()).train;
  get_obs(data, 0);
  GetParam()(path);
  EXPECT_TRUE(names(path, [&] { get_obs(data, 0); }));
}

TEST_P(ChangingFiles, ReadersNoticeAChangeOnTheWay) {
  const std::string model =
      scratch.write("m.onnx", contents_of(beside_program("fixtures/five_garments.onnx")));
  const std::string table = scratch.write("t.csv", std::string(10000, '1'));
  make_old(model);
  make_old(table);
  const onnx::Source source(model);
  const Bytes text = map_file(table);
  const core::InputFile file(table);
  const core::FileVersion version(file);
  GetParam()(model);
  GetParam()(table);
  EXPECT_TRUE(fails_with<FileError>([&] { onnx::load_graph(source, {}); }, {model, "changed"}));
  EXPECT_TRUE(names(table, [&] { csv_text(table, text.view); }));
  EXPECT_TRUE(names(table, [&] { copy_bytes(table, text.view); }));
  EXPECT_TRUE(names(table, [&] { version.check(file); }));
}

TEST_P(ChangingFiles, AFileIsFollowedThroughARenameAndOutlivesItsReplacement) {
  const std::string moved = write("moved.npy", ones({4096})),
                    replaced = write("r.npy", ones({4096}));
  const Tensor first = map_npy(moved), second = map_npy(replaced);
  fs::rename(moved, scratch.path("elsewhere"));
  write_npy(replaced, zeros({1}));
  EXPECT_TRUE(holds(sum(first + second), {8192}));
  GetParam()(scratch.path("elsewhere"));
  EXPECT_TRUE(names(moved, [&] { sum(first); }));
}

TEST_P(ChangingFiles, MoreCanBeMappedThanOpened) {
  const std::string path = write("x.npy", ones({4096}));
  in_child([&] {
    const rlimit few = {64, 64};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
    std::vector<Tensor> all(100);
    for (Tensor& x : all) x = map_npy(path);
    GetParam()(path);
    EXPECT_TRUE(names(path, [&] { all.back().to_vector<float>(); }));
  });
}

INSTANTIATE_TEST_SUITE_P(, ChangingFiles, ::testing::Values(cut_short, overwrite_the_middle),
                         [](const auto& row) { return row.index == 0 ? "cut" : "overwritten"; });

TEST(MappedFiles, ALargeStoredMemberIsVerified) {
  const Scratch scratch;
  const std::string path = scratch.path("d.npz");
  write_npz(path, {{"x", zeros({1100, 1 << 16}, DType::u8)}, {"y", arange(1100) < 500}});
  EXPECT_GT(num_obs(open_data(path).train), 0);
  overwrite_the_middle(path);
  EXPECT_TRUE(fails_with<FileError>([&] { open_data(path); }, {"d.npz:x", "checksum"}));
}

TEST(MappedFiles, TheProgramsOwnBusErrorsAreLeftToIt) {
  const Scratch scratch;
  write_npy(scratch.path("x.npy"), ones({1}));
  const Tensor x = map_npy(scratch.path("x.npy"));
  const core::InputFile empty(scratch.write("empty", ""));
  const auto fault = [&] {
    void* page = mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE, empty.descriptor(), 0);
    _exit(*static_cast<volatile char*>(page));
  };
  EXPECT_EXIT(
      fault(), [](int status) { return status != 0; }, "");

  // The later of two handlers hands the fault on, as crash reporters do, and the earlier gets it.
  static struct sigaction found;
  const auto fault_under_two_handlers = [&] {
    std::signal(SIGBUS, [](int) { _exit(7); });
    x.to_vector<float>();
    struct sigaction reporter {};
    reporter.sa_handler = [](int) {
      std::fputs("reported", stderr);
      sigaction(SIGBUS, &found, nullptr);
    };
    sigaction(SIGBUS, &reporter, &found);
    x.to_vector<float>();
    fault();
  };
  EXPECT_EXIT(fault_under_two_handlers(), ::testing::ExitedWithCode(7), "reported");
}

}  // namespace
}  // namespace ferry::testing
