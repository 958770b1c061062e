#include "io/weights/safetensors.hpp"
#include "platform/files.hpp"
#include "support/model_checks.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

namespace fs = std::filesystem;

std::string safetensors_file(const std::string& header, size_t data_bytes) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header +
         std::string(data_bytes, '\0');
}

std::string entry(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return R"({"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
}

TEST(Safetensors, KeepsEveryDtypeAndShape) {
  NamedTensors tensors = {{"scalar", ones({})}, {"empty", zeros({0, 3})}};
  const Tensor strided = transpose(reshape(arange(6), {2, 3}));
  for (int code = 0; code <= static_cast<int>(DType::boolean); ++code) {
    tensors[to_string(static_cast<DType>(code))] = strided.to(static_cast<DType>(code));
  }
  const Scratch scratch;
  write_safetensors(scratch.path("x"), tensors);
  const NamedTensors found = read_safetensors(scratch.path("x"));
  ASSERT_EQ(found.size(), tensors.size());
  for (const auto& [name, tensor] : tensors) {
    EXPECT_EQ(found.at(name).dtype(), tensor.dtype());
    EXPECT_EQ(found.at(name).shape(), tensor.shape());
    EXPECT_TRUE(holds(found.at(name), values_of(tensor), 0)) << name;
  }
}

TEST(Safetensors, KeepsMetadata) {
  const Scratch scratch;
  const std::string path = scratch.path("x");
  save(Dense(1, 1), path, {{"classes", "[\"é\"]\n"}});
  const Metadata saved = {{"classes", "[\"é\"]\n"}, {"format", "pt"}};
  EXPECT_EQ(read_safetensors_metadata(path), saved);

  EXPECT_TRUE(fails_with<FileError>(
      [&] {
        write_safetensors(path, {}, {{"a", "\xe9"}});
      },
      {path, "UTF-8"}));
  EXPECT_TRUE(fails_with<FileError>(
      [&] {
        write_safetensors(path, {{"__metadata__", ones({})}});
      },
      {path, "__metadata__"}));
  EXPECT_EQ(read_safetensors_metadata(path), saved);
}

TEST(Safetensors, NamesWhatIsWrong) {
  const auto with_w = [](const std::string& fields, size_t data_bytes) {
    return safetensors_file(R"({"w":)" + fields + "}", data_bytes);
  };
  const std::string byte = entry("U8", "[1]", "[0,1]");
  const struct {
    std::string bytes;
    std::vector<std::string> message;
  } cases[] = {
      {with_w(entry("F32", "[2,2]", "[0,4]"), 4), {"tensor w", "needs 16 bytes", "give 4"}},
      {with_w(entry("F32", "[-1]", "[0,4]"), 4), {"tensor w", "shape"}},
      {with_w(entry("F32", "[1.5]", "[0,4]"), 4), {"tensor w", "shape"}},
      {with_w(entry("F32", "[4294967296,4294967296]", "[0,0]"), 0), {"tensor w", "overflows"}},
      {with_w(entry("F32", "[1]", "[4]"), 4), {"tensor w", "data_offsets"}},
      {with_w(entry("F8_E5M2", "[1]", "[0,1]"), 1), {"tensor w", "F8_E5M2"}},
      {with_w(entry("U8", "[1000000000000]", "[0,1000000000000]"), 4), {"cut short", "found 4"}},
      {with_w(entry("U8", "[1]", "[1,2]"), 2), {"tensor w", "offset 0, found 1"}},
      {with_w(byte + R"(,"x":)" + byte, 1), {"offset 1, found 0"}},
      {with_w(byte, 2), {"too long"}},
      {with_w("3", 0), {"tensor w", "dtype"}},
      {safetensors_file("{\"w\":", 0), {"JSON"}},
      {safetensors_file(R"({"__metadata__":{"a":1}})", 0), {"__metadata__", "strings"}},
      {"<html><body>Sign in</body></html>", {"HTML"}},
      {"version https://git-lfs.github.com/spec/v1\n", {"Git LFS"}},
      {"", {"empty"}},
  };
  const Scratch scratch;
  for (const auto& [bytes, message] : cases) {
    const std::string path = scratch.write("x", bytes);
    EXPECT_TRUE(fails_with<FileError>([&] { read_safetensors(path); }, message));
    EXPECT_TRUE(fails_with<FileError>([&] { read_safetensors(path); }, {path}));
  }
  const std::string whole = with_w(entry("F32", "[2]", "[0,8]"), 8);
  for (size_t length = 1; length < whole.size(); ++length) {
    const std::string path = scratch.write("x", whole.substr(0, length));
    EXPECT_TRUE(fails_with<FileError>([&] { read_safetensors(path); }, {"cut short"}));
  }
}

TEST(Saving, ReachesACompiledModelOnAnyDevice) {
  const Scratch scratch;
  const Chain saved{Conv({2, 2}, 2, 3), BatchNorm(3)};
  saved[1].as<BatchNorm>().running_mean.set(randn({3}));
  const Tensor x = randn({1, 2, 3, 3});
  on_every_target([&](const Target& on) {
    save(to(saved, on.device), scratch.path("model"));
    Chain model = to(Chain{Conv({2, 2}, 2, 3), BatchNorm(3)}, on.device);
    const auto run = on.prepare(model);
    run(x.to(on.device));
    load(model, scratch.path("model"));
    EXPECT_TRUE(holds(run(x.to(on.device)), values_of(saved(x)), 1e-5));
  });
}

TEST(Saving, LoadsNothingUnlessAllFits) {
  const Scratch scratch;
  write_safetensors(scratch.path("x"), {{"0.weight", ones({1, 2})},
                                        {"0.bias", ones({1}, DType::i32)},
                                        {"1.weight", ones({3, 1})},
                                        {"extra", ones({4})}});
  Chain model{Dense(2, 1, {.init = zeros}), Dense(1, 2)};
  EXPECT_TRUE(fails_with<FileError>(
      [&] { load(model, scratch.path("x")); },
      {"0.bias is f32 [1] in the model, but i32 [1]", "1.weight is f32 [2, 1]", "f32 [3, 1]",
       "1.bias [2] is not in the file", "extra [4] is not in the model"}));
  EXPECT_TRUE(holds(model[0].as<Dense>().weight, {0, 0}));
  EXPECT_TRUE(fails_with([&] { save(Chain{relu}, scratch.path("x")); }, {"FERRY_LAYER"}));
}

TEST(Saving, KeepsTiesAndDtypes) {
  const Scratch scratch;
  const std::string path = scratch.path("x");
  const Dense dense(1, 1, {.bias = false});
  Chain model{dense, dense};
  save(model, path);
  EXPECT_EQ(read_safetensors(path).size(), 2);

  write_safetensors(path, {{"1.weight", full({1, 1}, 3, DType::bf16)}});
  load(model, path);
  EXPECT_EQ(dense.weight.dtype(), DType::f32);
  EXPECT_TRUE(holds(model(ones({1})), {9}));

  write_safetensors(path, {{"0.weight", ones({1, 1})}, {"1.weight", zeros({1, 1})}});
  EXPECT_TRUE(
      fails_with<FileError>([&] { load(model, path); }, {"0.weight and 1.weight are tied"}));
}

Chain classifier(int64_t hidden, int64_t classes) {
  return {{"body", Dense(2, hidden)}, {"fc", Dense(hidden, classes)}, {"out", AnyLayer(softmax)}};
}

TEST(Pretrained, KeepsItsOwnHeadForOtherClasses) {
  const Scratch scratch;
  const Chain published = classifier(4, 7);
  save(published, scratch.path("x"));
  using Head = std::tuple<std::string, int64_t, int64_t>;
  const struct {
    int64_t classes;
    bool asks_for_new_head, gets_new_head;
  } cases[] = {{3, false, true}, {7, false, false}, {7, true, true}};
  for (const auto& [classes, asks, gets] : cases) {
    Chain model = classifier(4, classes);
    const NamedTensors head = state(gets ? model : published);
    const std::optional<NewHead> kept = load_pretrained(model, scratch.path("x"), {asks});
    EXPECT_TRUE(
        holds(state(model).at("body.weight"), values_of(state(published).at("body.weight"))));
    EXPECT_TRUE(holds(state(model).at("fc.weight"), values_of(head.at("fc.weight"))));
    EXPECT_EQ(kept ? std::tuple(kept->path, kept->outputs, kept->outputs_in_file) : Head(),
              gets ? Head("fc", classes, 7) : Head());
  }
}

TEST(Pretrained, ListsEveryOtherMismatch) {
  const Scratch scratch;
  const std::string path = scratch.path("x");
  save(classifier(4, 7), path);
  Chain wider = classifier(5, 3);
  EXPECT_TRUE(fails_with<FileError>(
      [&] { load_pretrained(wider, path); },
      {"body.weight is f32 [5, 2] in the model, but f32 [4, 2]", "fc.weight is f32 [3, 5]"}));

  // Without its only layer, nothing of the file would be left.
  save(Chain{Dense(2, 7)}, path);
  Chain all_head{Dense(2, 3)};
  EXPECT_TRUE(fails_with<FileError>([&] { load_pretrained(all_head, path); }, {"0.weight"}));
}

TEST(Pretrained, MatchesPyTorch) {
  const char* variable = std::getenv("FERRY_PYTORCH_DIR");
  if (variable == nullptr)
    GTEST_SKIP() << "scripts/peers/check_weights.py runs this, with its files.";
  const fs::path folder = variable;
  const SafetensorsFile run = read_safetensors_file(folder / "run");
  Chain model = run.metadata.at("network") == "resnet18" ? models::resnet18() : models::resnet50();
  EXPECT_FALSE(load_pretrained(model, folder / "weights"));
  on_every_target([&](const Target& on) {
    const Tensor y = cpu(on.prepare(to(model, on.device))(run.tensors.at("x").to(on.device)));
    const auto error = max(abs(y - run.tensors.at("y"))).item<double>();
    std::printf("%s, %s: the logits differ by at most %.1e\n", on.device.name().c_str(),
                on.compiled ? "compiled" : "eager", error);
    EXPECT_LT(error, 1e-3);
  });
  save(model, folder / "weights_again");
  write_safetensors(folder / "run_again", run.tensors, run.metadata);
}

void replace_and_then(const std::string& path, const std::function<void()>& mishap) {
  core::replace_file(path, [&](const core::WriteBytes& write) {
    write(std::as_bytes(std::span("new", 3)));
    mishap();
  });
}

TEST(ReplaceFile, ShowsTheOldContentsUntilTheNewAreWhole) {
  const Scratch scratch;
  const std::string path = scratch.write("x", "old");
  // What a reader sees here is what a process that was killed here would leave.
  const auto look_and_fail = [&] {
    EXPECT_EQ(contents_of(path), "old");
    throw Error("interrupted");
  };
  EXPECT_THROW(replace_and_then(path, look_and_fail), Error);
  EXPECT_EQ(contents_of(path), "old");
  EXPECT_EQ(scratch.names(), std::set<std::string>{"x"});
}

TEST(ReplaceFile, KeepsLinksAndPermissions) {
  const Scratch scratch;
  const std::string path = scratch.write("x", "old");
  fs::permissions(path, fs::perms::owner_all);
  fs::create_symlink("x", scratch.path("link"));
  replace_and_then(scratch.path("link"), [] {});
  EXPECT_EQ(contents_of(path), "new");
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_all);
}

TEST(ReplaceFile, SaysWhyItCannot) {
  const Scratch scratch;
  const Dense model(1, 1);
  EXPECT_TRUE(fails_with<FileError>([&] { save(model, scratch.path("absent/x")); },
                                    {"absent/x", "No such file"}));
  EXPECT_TRUE(fails_with<FileError>([&] { save(model, scratch.folder()); }, {"is a folder"}));
}

}  // namespace
}  // namespace ferry::testing
