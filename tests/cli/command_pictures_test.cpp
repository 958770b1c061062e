#include <algorithm>

#include "command.hpp"
#include "ferry/ferry.hpp"

namespace ferry::testing {
namespace {

class PictureFolders : public Command {
 protected:
  /// Strokes that only alpha shows. A class is a row of the picture.
  void write_strokes(const std::string& folder, int row, char ink) const {
    for (int i = 0; i < 8; ++i) {
      std::string file =
          "P7\nWIDTH 8\nHEIGHT 3\nDEPTH 2\nMAXVAL 255\nTUPLTYPE GRAYSCALE_ALPHA\nENDHDR\n";
      for (int at = 0; at < 24; ++at) file += {ink, at / 8 == row && at % 8 != i ? '\xff' : '\0'};
      scratch.write(folder + "/" + std::to_string(i) + ".pam", file);
    }
  }

  static int64_t lines_in(const std::string& text) { return std::ranges::count(text, '\n'); }
};

TEST_F(PictureFolders, OfInkOnATransparentGroundAreLearnt) {
  write_strokes("ink/black above", 0, '\0');
  write_strokes("ink/black below", 2, '\0');
  write_strokes("ink/white above", 0, '\xff');
  write_strokes("ink/white below", 2, '\xff');
  const Json result = json_of("train ink --test ink --device cpu --epochs 10 --batch 4 --out run");
  EXPECT_EQ(result["epochs"].back()["test_accuracy"], 1);
}

TEST_F(PictureFolders, HaveTheirBrokenFilesNamedAndTheRestPredictedALineEach) {
  write_strokes("ink/a\tb", 0, '\0');
  write_strokes("ink/\x1b[2Jc\nd", 2, '\0');
  json_of("train ink --device cpu --epochs 1 --out run");
  scratch.write("ink/a\tb/empty\n.gif", "");
  scratch.write("ink/a\tb/page.webp", "<html>");

  const Outcome trained = ferry("train ink --device cpu --out other");
  const Outcome predicted = ferry("predict run ink --device cpu");
  for (const Outcome& outcome : {trained, predicted}) {
    EXPECT_EQ(outcome.status, 1);
    EXPECT_EQ(lines_in(outcome.err), 3) << outcome.err;
    EXPECT_THAT(outcome.err, HasSubstr(R"(ink/a\tb/empty\n.gif is not)"));
    EXPECT_THAT(outcome.err, HasSubstr(R"(ink/a\tb/page.webp is not)"));
  }
  EXPECT_EQ(lines_in(predicted.out), 16);
  EXPECT_EQ(std::ranges::count(predicted.out, '\t'), 32);
  EXPECT_TRUE(predicted.out.starts_with("ink/\\x1b[2Jc\\nd/0.pam\t")) << predicted.out;

  const Outcome as_json = ferry("predict run ink --device cpu --json");
  EXPECT_EQ(as_json.status, 1);
  EXPECT_EQ(as_json.json()["predictions"][0]["input"], "ink/\x1b[2Jc\nd/0.pam");
  EXPECT_EQ(as_json.json()["errors"].size(), 2);
}

TEST_F(PictureFolders, OfTiffsSayWhyWithoutLibtiff) {
  for (const char* name : {"scans/a/1.tif", "scans/b/1.tif"}) scratch.write(name, {"II*\0", 4});
  const Outcome outcome = ferry("train scans --device cpu", "FERRY_DISABLE=tiff");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("libtiff cannot be used: FERRY_DISABLE turns it off"));
  EXPECT_EQ(ferry("doctor --require tiff", "FERRY_DISABLE=tiff,opencl,vulkan,cuda").status, 1);
}

}  // namespace
}  // namespace ferry::testing
