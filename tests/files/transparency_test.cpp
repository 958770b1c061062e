#include "support/model_checks.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

/// Grey levels, each followed by its alpha.
using Row = std::vector<uint8_t>;

class Transparency : public ::testing::Test {
 protected:
  std::string write(const Row& row) const {
    return scratch.write("row.pam", "P7\nWIDTH " + std::to_string(row.size() / 2) +
                                        "\nHEIGHT 1\nDEPTH 2\nMAXVAL 255\n"
                                        "TUPLTYPE GRAYSCALE_ALPHA\nENDHDR\n" +
                                        std::string(row.begin(), row.end()));
  }

  /// The row gives those levels, from a picture file and from arrays.
  void expect(const Row& row, const Preprocessing& preprocessing,
              const std::vector<double>& levels) const {
    const Tensor planes = permute(Tensor(row, {1, 1, row.size() / 2, 2}), {0, 3, 1, 2});
    write_npy(scratch.path("bytes.npy"), planes);
    write_npy(scratch.path("floats.npy"), f32(planes) / 255);
    const Dataset inputs = open_inputs(
        {write(row), scratch.path("bytes.npy"), scratch.path("floats.npy")}, preprocessing);
    for (int64_t i = 0; i < 3; ++i) {
      const Tensor x = get_obs(inputs, i).x * 255;
      EXPECT_LE(max(abs(f64(x) - Tensor(levels, x.shape()))).item<double>(), 0.51) << i;
    }
  }

  const Preprocessing grey = {
      .kind = InputKind::images, .shape = {1, 1, 4}, .resizes = true, .from_bytes = true};
  Scratch scratch;
};

TEST_F(Transparency, GetsAGroundThatShowsTheInk) {
  const struct {
    const char* name;
    Row row;
    std::vector<double> levels;
  } cases[] = {
      {"black ink", {0, 0, 0, 255, 0, 51, 0, 0}, {255, 0, 204, 255}},
      {"hidden colours", {9, 0, 0, 255, 0, 51, 255, 0}, {255, 0, 204, 255}},
      {"white ink", {255, 0, 255, 255, 255, 51, 0, 0}, {0, 255, 51, 0}},
      {"both inks", {0, 255, 0, 0, 255, 255, 0, 0}, {0, 128, 255, 128}},
      {"white within black", {0, 0, 0, 255, 255, 255, 255, 255}, {255, 0, 255, 255}},
      {"nothing", {0, 0, 7, 0, 0, 0, 0, 0}, {255, 255, 255, 255}},
      {"opaque", {0, 255, 1, 255, 254, 255, 255, 255}, {0, 1, 254, 255}},
  };
  for (const auto& row : cases) {
    SCOPED_TRACE(row.name);
    expect(row.row, grey, row.levels);
  }
}

TEST_F(Transparency, IsIgnoredByAModelOfTheFirstReleaseUnlessThatLeavesABlank) {
  const Preprocessing old = parse_preprocessing(
      R"({"classes":["a","b"],"columns":[],"crop":1.0,"decimal":"","deviation":[],"from_bytes":true,
          "kind":"images","label":"","mean":[],"resizes":true,"shape":[1,1,4],
          "target_deviation":[],"target_mean":[]})");
  EXPECT_EQ(parse_preprocessing(to_string(old)), old);
  EXPECT_FALSE(parse_preprocessing(to_string(grey)).ignore_alpha);
  const Row cut_out = {0, 0, 100, 255, 100, 51, 9, 0};
  expect(cut_out, old, {0, 100, 100, 9});
  expect({0, 0, 0, 255, 0, 51, 0, 0}, old, {255, 0, 204, 255});
  EXPECT_TRUE(holds(read_image(write(cut_out), {.channels = 1, .ignore_alpha = true}) * 255,
                    {0, 100, 100, 9}, 1e-3));
}

}  // namespace
}  // namespace ferry::testing
