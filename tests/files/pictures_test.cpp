#include <map>

#include "io/images/picture.hpp"
#include "support/model_checks.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

using Names = std::vector<std::string>;

/// Files that Pillow wrote, and what it reads in them.
class Pictures : public ::testing::Test {
 protected:
  Pictures() {
    for (const auto& [name, array] : read_npz(beside_program("fixtures/pictures.npz"))) {
      arrays_[name] = array;
    }
  }

  std::string bytes(const std::string& name) const {
    const std::vector<uint8_t> file = arrays_.at(name).to_vector<uint8_t>();
    return {file.begin(), file.end()};
  }
  std::string path(const std::string& name) const { return scratch.write(name, bytes(name)); }

  ::testing::AssertionResult matches(const Tensor& image, const std::string& name,
                                     double levels) const {
    const Tensor& expected = arrays_.at(name);
    if (image.shape() == expected.shape()) return holds(image * 255, values_of(expected), levels);
    return ::testing::AssertionFailure() << "the shape is " << to_string(image.shape());
  }

  /// A class of `count` pictures of 4 x 6, each with its number for a grey level.
  void add_class(const std::string& folder, int count) const {
    for (int i = 0; i < count; ++i) {
      scratch.write(folder + "/" + std::to_string(i) + ".png",
                    encode_png(full({1, 4, 6}, i / 255.0)));
    }
  }

  Scratch scratch;

 private:
  std::map<std::string, Tensor> arrays_;
};

Names names_of(const Dataset& data) {
  Names names;
  for (int64_t i = 0; i < num_obs(data); ++i) names.push_back(obs_name(data, i));
  return names;
}

TEST_F(Pictures, BecomeRgbFromZeroToOne) {
  const std::vector<double> red_blue_green = {1, 0, 0, 0, 0, 1, 0, 1, 0};
  const struct {
    std::string name;
    std::vector<double> values;
    double tolerance = 1e-6;
  } cases[] = {
      {"grey.png", {0.2, 0.2, 0.2}},
      {"grey.jpg", {0.2, 0.2, 0.2}},
      {"deep.png", {0.003906, 0.003906, 0.003906}},
      {"bit.png", {1, 1, 1}},
      {"cyan.jpg", {0, 1, 1}, 0.02},
      {"clear.png", {1, 1, 1}},
      {"palette.png", {1, 0, 0, 1, 0, 1, 1, 1, 0}},  // Red is transparent.
      {"palette.bmp", red_blue_green},
      {"colour.bmp", red_blue_green},
  };
  for (const auto& row : cases) {
    EXPECT_TRUE(holds(read_image(path(row.name)), row.values, row.tolerance)) << row.name;
  }
  EXPECT_TRUE(holds(read_image(path("palette.bmp"), {.channels = 1}), {0.299, 0.114, 0.587}));
}

TEST_F(Pictures, AreTurnedUpright) {
  const Tensor halves = read_image(path("halves.jpg"));
  ASSERT_EQ(halves.shape(), Shape({3, 16, 8}));
  EXPECT_TRUE(holds(mean(slice(halves, 1, {.stop = 8})), {0}));
  EXPECT_TRUE(holds(mean(slice(halves, 1, {.start = 8})), {1}));
  EXPECT_TRUE(holds(read_image(path("halves.jpg"), {.channels = 1, .size = {2, 1}}), {0, 1}, 0.2));
  for (int orientation = 1; orientation <= 8; ++orientation) {
    const std::string name = "turned" + std::to_string(orientation);
    EXPECT_TRUE(matches(read_image(path(name + ".png")), name, 1e-4)) << name;
  }
}

TEST_F(Pictures, AreResizedAsPillowDoes) {
  // Pillow rounds to bytes after each axis.
  EXPECT_TRUE(matches(read_image(path("noise.png"), {.size = {7, 7}}), "noise smaller", 1));
  EXPECT_TRUE(matches(read_image(path("noise.png"), {.size = {32, 48}}), "noise larger", 1));
  // This one is also decoded at a quarter of its size.
  EXPECT_TRUE(matches(read_image(path("photo.jpg"), {.size = {16, 24}}), "photo smaller", 2));
}

TEST_F(Pictures, KeepTheirIndicesAsMasks) {
  EXPECT_TRUE(holds(read_mask(path("palette.png")), {1, 0, 2}));
  EXPECT_TRUE(holds(read_mask(path("deep.png")), {256}));
  EXPECT_TRUE(holds(read_mask(path("bit.png")), {1}));
  EXPECT_TRUE(fails_with<FileError>([&] { read_mask(path("noise.png")); }, {"holds colours"}));
  EXPECT_TRUE(fails_with<FileError>([&] { read_mask(path("grey.jpg")); }, {"not a PNG"}));
}

TEST_F(Pictures, AreRefusedWhereverTheyAreCutShort) {
  for (const std::string name : {"grey.jpg", "palette.png", "colour.bmp"}) {
    const std::string whole = bytes(name);
    for (size_t length = 0; length < whole.size(); ++length) {
      const std::string cut = scratch.write(name, whole.substr(0, length));
      EXPECT_TRUE(
          fails_with<FileError>([&] { read_image(cut); }, {cut, length < 8 ? "" : "cut short"}))
          << length;
    }
  }
}

TEST_F(Pictures, AreRefusedIfTheyContradictThemselvesOrAreHuge) {
  const auto changed = [&](const std::string& name, const std::string& mark, size_t past,
                           const std::string& replacement) {
    std::string file = bytes(name);
    return file.replace(file.find(mark) + past, replacement.size(), replacement);
  };
  const struct {
    std::string bytes, message;
  } cases[] = {
      {changed("grey.jpg", "\xff\xc0", 5, "\xf1\x01\xf1\x01"), "at most 268435456 pixels"},
      {changed("grey.jpg", "\xff\xc0", 5, "\x30\x01\x30\x01"), "12289 x 12289 pixels need"},
      {changed("grey.jpg", "\xff\xc0", 5, "\1\1\1\1"), "premature end"},
      {changed("noise.png", "IDAT", 100, "????"), "corrupt"},
      {changed("turned1.png", "IHDR", 21, "\x64"), "chunks need at least 1677721"},
      {changed("colour.bmp", "BM", 19, "\x7f"), "cut short"},
      {changed("colour.bmp", "BM", 28, "\7"), "7 bits"},
      {"<html>", "looks like HTML"},
      {"....ftypheic", "HEIC or AVIF picture; convert it"},
  };
  for (const auto& row : cases) {
    const std::string file = scratch.write("a.jpg", row.bytes);
    EXPECT_TRUE(fails_with<FileError>([&] { read_image(file); }, {file, row.message}));
  }
}

TEST_F(Pictures, AreRefusedByTheirHeaderIfAJpegLacksEightBits) {
  for (const char bits : {4, 12}) {
    std::string file = bytes("grey.jpg");
    file[file.find("\xff\xc0") + 4] = bits;
    EXPECT_TRUE(fails_with<FileError>([&] { inspect_picture("a.jpg", file); },
                                      {"a.jpg", "precision " + std::to_string(bits)}));
  }
}

TEST_F(Pictures, InFoldersAreKnownByContentAndNotHidden) {
  const std::string cat = scratch.write("cat/a.JPG", bytes("grey.png"));
  const std::string dog = scratch.write("dog/b.png", bytes("clear.png"));
  scratch.write("cat/._a.JPG", "a resource fork");
  scratch.write(".ipynb_checkpoints/c.png", bytes("grey.png"));
  scratch.write(".DS_Store", "");
  const OpenedData data = open_data(scratch.folder(), {.test = scratch.folder()});
  EXPECT_EQ(data.preprocessing.classes, Names({"cat", "dog"}));
  EXPECT_EQ(names_of(data.train), Names({cat, dog}));
  EXPECT_TRUE(holds(get_obs(data.train, {0, 1}).x, {0.2, 0.2, 0.2, 1, 1, 1}));
  EXPECT_TRUE(holds(get_obs(data.train, {0, 1}).y, {0, 1}));

  const std::string nameless = scratch.write("Zebra/deeper/photo", bytes("grey.jpg"));
  scratch.write("Zebra/notes.txt", "BMI");
  EXPECT_EQ(names_of(open_inputs({scratch.folder(), cat, cat}, data.preprocessing)),
            Names({nameless, cat, dog, cat, cat}));

  const auto open = [&] { open_data(scratch.folder()); };
  scratch.write("dog/c.jpg", bytes("photo.jpg").substr(0, 800));
  EXPECT_TRUE(fails_with<FileError>(open, {"dog/c.jpg is cut short"}));
  std::filesystem::create_directory_symlink(scratch.path("cat"), scratch.path("cat/again"));
  EXPECT_TRUE(fails_with<FileError>(open, {"cat/again leads back"}));
  EXPECT_TRUE(fails_with<FileError>([&] { open_data(scratch.path("dog")); }, {"subfolder"}));
}

TEST_F(Pictures, ComeWithATestSetOrHaveOneHeldOut) {
  add_class("Train/a", 20);
  add_class("Train/b", 10);
  add_class("test", 1);
  const OpenedData held = open_data(scratch.folder());
  EXPECT_EQ(held.preprocessing.shape, Shape({1, 4, 6}));
  EXPECT_EQ(num_obs(held.train), 27);
  EXPECT_TRUE(holds(get_obs(held.test, {0, 1, 2}).y, {0, 0, 1}));
  EXPECT_EQ(names_of(open_data(scratch.folder()).test), names_of(held.test));
  EXPECT_NE(names_of(open_data(scratch.folder(), {.seed = 1}).test), names_of(held.test));

  add_class("val/b", 2);
  const OpenedData paired = open_data(scratch.folder());
  EXPECT_EQ(num_obs(paired.train), 30);
  EXPECT_TRUE(holds(get_obs(paired.test, {0, 1}).y, {1, 1}));
}

TEST_F(Pictures, InSetsAreNotTakenForClasses) {
  const auto open = [&](const std::string& root, const Names& folders) {
    for (const std::string& folder : folders) add_class(root + "/" += folder, 2);
    return open_data(scratch.path(root)).preprocessing.classes;
  };
  EXPECT_TRUE(fails_with<FileError>(
      [&] {
        open("a", {"training_set/cat", "training_set/dog", "test_set/cat"});
      },
      {"a/training_set --test " + scratch.path("a/test_set")}));
  EXPECT_TRUE(fails_with<FileError>(
      [&] {
        open("b", {"x/x/cat", "x/x/dog", "y/y/cat", "y/y/dog"});
      },
      {"b/x/x --test " + scratch.path("b/y/y")}));
  EXPECT_TRUE(fails_with<FileError>(
      [&] {
        open("c", {"cat", "dog", "test/cat", "test/dog"});
      },
      {"c/test has a subfolder cat", "--test"}));
  EXPECT_EQ(open("d", {"cat/images", "dog/images", "fox/fox"}), Names({"cat", "dog", "fox"}));
  EXPECT_EQ(open("e", {"cat/manx", "cat/rex", "dog/pug", "dog/chow"}), Names({"cat", "dog"}));
}

TEST_F(Pictures, ArePreparedForPredictionAsForTraining) {
  scratch.write("data/a/1", bytes("noise.png"));
  scratch.write("data/b/1", bytes("grey.png"));
  const OpenedData data = open_data(scratch.path("data"), {.test = scratch.path("data"),
                                                           .size = {2, 2},
                                                           .crop = 0.5,
                                                           .mean = {0.2, 0.1, 0},
                                                           .deviation = {0.1},
                                                           .augment = {.min_area = 0.1}});
  EXPECT_TRUE(holds(mean(flatten(get_obs(data.test, 1).x), {.axis = 1}), {0, 1, 2}, 1e-5));
  const Preprocessing saved = parse_preprocessing(to_string(data.preprocessing));
  EXPECT_EQ(saved, data.preprocessing);
  write_npy(scratch.path("same.npy"), unsqueeze(read_image(path("noise.png")), 0));
  const Dataset inputs = open_inputs({path("noise.png"), scratch.path("same.npy")}, saved);
  const std::vector<double> expected = values_of(get_obs(data.test, 0).x);
  EXPECT_TRUE(holds(get_obs(inputs, 0).x, expected, 0));
  EXPECT_TRUE(holds(get_obs(inputs, 1).x, expected, 1e-5));
  EXPECT_FALSE(holds(get_obs(data.train, 0).x, expected, 0.05));
}

}  // namespace
}  // namespace ferry::testing
