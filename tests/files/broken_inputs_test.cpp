#include "base/printable.hpp"
#include "support/model_checks.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

using Names = std::vector<std::string>;

/// More pictures than have their headers read for the defaults.
class BrokenInputs : public ::testing::Test {
 protected:
  BrokenInputs() {
    for (const std::string folder : {"train/a/", "train/b/", "test/a/"}) {
      for (int i = 0; i < 600; ++i) scratch.write(folder + std::to_string(i) + ".png", sound);
    }
  }

  /// Gives what an error has to say of them.
  Names break_four() const {
    // Only decoding finds this one.
    scratch.write("train/a/1.png", std::string(sound).replace(sound.find("IDAT") + 8, 2, "??"));
    scratch.write("train/b/7.png", sound.substr(0, 50));
    scratch.write("test/a/3.png", "");
    scratch.write("test/a/4.png", "....ftypheic");
    return {"train/a/1.png is corrupt", "train/b/7.png is cut short", "test/a/3.png is not",
            "test/a/4.png is not", "4 "};
  }

  const std::string sound = encode_png(rand({1, 2, 2}));
  const Predictor predictor = {
      Chain{flatten, Dense(4, 2)},
      {.kind = InputKind::images, .shape = {1, 2, 2}, .from_bytes = true, .classes = {"a", "b"}}};
  Scratch scratch;
};

TEST_F(BrokenInputs, AreAllNamedOnOpeningOrByTheFirstThatIsRead) {
  const OpenedData data = open_data(scratch.folder());
  const Names expected = break_four();
  EXPECT_TRUE(fails_with<FileError>([&] { open_data(scratch.folder()); }, expected));
  const DataLoader loader(data.train, {.batch_size = 64});
  const auto load_all = [&] {
    for (const Batch& batch : loader) EXPECT_TRUE(batch.y.has_value());
  };
  EXPECT_TRUE(fails_with<FileError>(load_all, expected));
}

TEST_F(BrokenInputs, DoNotKeepTheRestFromTheirPredictions) {
  const Names expected = break_four();
  EXPECT_TRUE(fails_with<FileError>([&] { predictor({scratch.folder()}); }, expected));

  write_npy(scratch.path("x.npy"), Tensor({0.F, 0.F, 0.F, NAN, 0.F, 0.F, 0.F, 0.F}, {2, 2, 2}));
  Names faults;
  const PredictOptions going_on = {
      .on_error = [&](const FileError& error) { faults.emplace_back(error.what()); }};
  const auto rest = predictor({scratch.path("train"), scratch.path("absent.jpg")}, going_on);
  EXPECT_EQ(faults.size(), 3);
  ASSERT_EQ(rest.size(), 1198);
  EXPECT_EQ(rest[1].input, scratch.path("train/a/10.png"));
  EXPECT_NEAR(rest[1].probability, predictor({rest[1].input})[0].probability, 1e-6);

  const auto rows = predictor({scratch.path("x.npy")}, going_on);
  ASSERT_EQ(rows.size(), 1);
  EXPECT_EQ(rows[0].input, scratch.path("x.npy[1]"));
  EXPECT_TRUE(faults.back().starts_with(scratch.path("x.npy[0]")));
}

TEST(Printable, TextTakesOneLineAndSteersNothing) {
  const std::pair<std::string, std::string> cases[] = {
      {"Resurié 猫 🐈 a\\b", "Resurié 猫 🐈 a\\b"},
      {"a\tb\nc\r", R"(a\tb\nc\r)"},
      {"\x1b[2J\x7f", R"(\x1b[2J\x7f)"},
      {"\xc2\x9b\xe2\x80\xa8", R"(\xc2\x9b\xe2\x80\xa8)"},
      {"caf\xe9!\xc0\x8a\xed\xa0\x80\xe2\x80", R"(caf\xe9!\xc0\x8a\xed\xa0\x80\xe2\x80)"}};
  for (const auto& [text, shown] : cases) EXPECT_EQ(core::printable(text), shown);
}

}  // namespace
}  // namespace ferry::testing
