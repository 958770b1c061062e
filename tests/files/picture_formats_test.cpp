#include <map>

#include "io/images/picture.hpp"
#include "support/model_checks.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

using namespace std::string_literals;

/// Files of each format and layout, and what Pillow shows of them.
class PictureFormats : public ::testing::Test {
 protected:
  PictureFormats() {
    for (const auto& [name, array] : read_npz(beside_program("fixtures/picture_formats.npz"))) {
      arrays[name] = array;
    }
  }

  std::string bytes(const std::string& name) const {
    const std::vector<uint8_t> file = arrays.at(name).to_vector<uint8_t>();
    return {file.begin(), file.end()};
  }
  Tensor read(const std::string& file) const {
    return read_image(scratch.write("picture", file), {.channels = 1});
  }

  void expect_as_in_pillow(bool of_tiffs) const {
    int compared = 0;
    for (const auto& [name, file] : arrays) {
      const auto expected = arrays.find(name + " pixels");
      if (expected == arrays.end() || name.ends_with(".tif") != of_tiffs) continue;
      SCOPED_TRACE(name);
      const Tensor image = read_image(scratch.write("picture", bytes(name)));
      ASSERT_EQ(image.shape(), expected->second.shape());
      // Blending and scaling to bytes may round either way.
      EXPECT_TRUE(holds(image * 255, values_of(expected->second), 1.001));
      const PictureSize size = inspect_picture(name, bytes(name));
      EXPECT_EQ(Shape({3, size.height, size.width}), image.shape());
      ++compared;
    }
    EXPECT_GT(compared, 30);
  }

  /// Each shorter file is refused, unless it still holds all the pixels.
  void expect_no_made_up_pixels(const std::string& name) const {
    const std::string whole = bytes(name);
    const Picture expected = decode_picture(name, whole);
    for (size_t length = 0; length < whole.size(); ++length) {
      try {
        EXPECT_EQ(decode_picture(name, whole.substr(0, length)).pixels.view, expected.pixels.view)
            << name << " of " << length << " bytes";
      } catch (const FileError& error) {
        EXPECT_TRUE(std::string(error.what()).starts_with(name));
      }
    }
  }

  std::map<std::string, Tensor> arrays;
  Scratch scratch;
};

class Tiff : public PictureFormats {
  void SetUp() override {
    if (!functional("tiff")) GTEST_SKIP() << why_not("tiff");
  }
};

TEST_F(PictureFormats, AreReadAndTurnedAsInPillow) { expect_as_in_pillow(false); }

TEST_F(Tiff, IsReadAndTurnedAsInPillow) { expect_as_in_pillow(true); }

TEST_F(PictureFormats, AreRefusedIfCutShort) {
  for (const char* name : {"lossless.webp", "lossy alpha.webp", "interlaced.gif", "runs.bmp",
                           "RGB.pnm", "1.pnm", "text bits.pnm", "alpha.pnm"}) {
    expect_no_made_up_pixels(name);
  }
}

TEST_F(Tiff, IsRefusedIfCutShort) {
  for (const char* name : {"RGB.tif", "P.tif", "tiff_lzw.tif", "fax.tif", "jpeg.tif", "YCbCr.tif",
                           "turned palette 6.tif", "planes.tif"}) {
    expect_no_made_up_pixels(name);
  }
}

TEST_F(Tiff, KeepsSixteenBits) {
  EXPECT_TRUE(holds(read(bytes("deep.tif")) * 65535, {1, 4095}, 1e-3));
}

TEST_F(Tiff, IsRefusedWithTheCause) {
  const std::pair<std::string, std::string> cases[] = {
      {bytes("float.tif"), "floating-point"},
      {bytes("bands.tif"), "3 bands"},
      {bytes("tiff_adobe_deflate.tif").replace(8, 4, "????"), "corrupt"},
      {bytes("YCbCr.tif").replace(200, 2, "\xff\xd9"), "premature end"}};
  for (const auto& row : cases) {
    EXPECT_TRUE(fails_with<FileError>([&] { read(row.first); }, {"picture is", row.second}));
  }
}

TEST_F(PictureFormats, OfNetpbmKeepTheirDepthAndAlpha) {
  EXPECT_TRUE(holds(read("P5 2 1 65535\n\0\1\x0f\xff"s) * 65535, {1, 4095}, 1e-3));
  EXPECT_TRUE(holds(read(bytes("alpha.pnm")), {0.2, 1}));
  EXPECT_TRUE(holds(read("P5\r\n1 1\r\n255\r\n\x33"), {0.2}));
  EXPECT_TRUE(holds(read("P5 1 1 255\r\n") * 255, {10}, 1e-3));
  const std::pair<std::string, std::string> cases[] = {
      {"P5 0 1 255\n?", "0 x 1 pixels"},
      {"P5 1 1 65536\n??", "0 to 65536"},
      {"P5 1 1 15\n?", "above its maximum, 15"},
      {"P1 1 1 2", "above its maximum, 1"},
      {"P2 1 1 255 -1", "expected a number"},
      {"P6 10000 10000 255\n?", "cut short"},
      {"P6 2000000000 2000000000 65535\r\n?", "too large"},
      {"P7\nWIDTH 1\nHEIGHT 1\nDEPTH 4\nMAXVAL 1\nTUPLTYPE CMYK\nENDHDR\n????", "CMYK"}};
  for (const auto& row : cases) {
    EXPECT_TRUE(fails_with<FileError>([&] { read(row.first); }, {row.second}));
  }
}

TEST_F(PictureFormats, AreNotSeenInTables) {
  for (const char* table : {"P1,P2\n1,2\n", "P1\tP2\n1\t2\n", "P2\n3\n4\n5\n", "P1\t2\t3\n"}) {
    EXPECT_FALSE(is_picture(table)) << table;
  }
}

TEST_F(PictureFormats, MayShareAFolder) {
  for (const std::string name : {"lossy.webp", "plain.gif", "L.pnm", "runs.bmp"}) {
    scratch.write("data/named/" + name, bytes(name));
    scratch.write("data/nameless/" + name.substr(0, name.find('.')), bytes(name));
  }
  scratch.write("data/named/raw.NEF", bytes("RGB.tif"));
  const OpenedData data = open_data(scratch.path("data"), {.test = scratch.path("data")});
  EXPECT_EQ(num_obs(data.train), 8);
  EXPECT_EQ(data.preprocessing.shape, Shape({3, 19, 21}));
}

}  // namespace
}  // namespace ferry::testing
