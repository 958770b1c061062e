#include "io/images/picture.hpp"
#include "support/model_checks.hpp"

namespace ferry::testing {
namespace {

using namespace std::string_literals;
using Levels = std::vector<uint8_t>;

/// A picture three pixels wide and two high.
struct Bmp {
  int header_bytes = 40, height = 2, bits = 24, method = 0, colours = 0;
  std::vector<uint32_t> masks;
  std::string palette;
  std::vector<std::string> rows = {"123456789", "123456789"};

  std::string file() const {
    std::string header;
    append_number<uint32_t>(header, header_bytes);
    for (const int side : {3, height}) {
      if (header_bytes == 12) {
        append_number<uint16_t>(header, side);
      } else {
        append_number<int32_t>(header, side);
      }
    }
    for (const int field : {1, bits}) append_number<uint16_t>(header, field);
    for (const int field : {method, 0, 0, 0, colours, 0}) append_number<uint32_t>(header, field);
    for (const uint32_t mask : masks) append_number<uint32_t>(header, mask);
    if (header_bytes != 40) header.resize(header_bytes);

    std::string bytes = "BM" + std::string(8, '\0');
    append_number<uint32_t>(bytes, 14 + header.size() + palette.size());
    bytes += header + palette;
    for (const std::string& row : rows) bytes += row + std::string(-row.size() % 4, '?');
    return bytes;
  }
};

Levels levels_of(const std::string& file) {
  const Picture picture = decode_picture("a.bmp", file);
  return {picture.pixels.view.begin(), picture.pixels.view.end()};
}

TEST(Bmp, IsTheSameInEveryLayout) {
  const Levels expected = {255, 0, 0,   0, 255, 0,   0,   0, 255,  // Red, green, blue.
                           0,   0, 255, 0, 0,   255, 255, 0, 0};   // Blue, blue, red.
  const std::string palette = "\0\0\xff?\0\xff\0?\xff\0\0?"s;
  const std::string top = "\0\0\xff\0\xff\0\xff\0\0"s, bottom = "\xff\0\0\xff\0\0\0\0\xff"s;
  const Bmp cases[] = {
      {.bits = 4, .palette = palette, .rows = {"\x22\x0f", "\x01\x2f"}},
      {.bits = 8, .colours = 3, .palette = palette + "a gap", .rows = {"\2\2\0"s, "\0\1\2"s}},
      {.header_bytes = 12, .bits = 8, .palette = top, .rows = {"\2\2\0"s, "\0\1\2"s}},
      {.header_bytes = 124, .bits = 8, .palette = palette, .rows = {"\2\2\0"s, "\0\1\2"s}},
      {.bits = 16, .rows = {"\x1f\0\x1f\x80\0\x7c"s, "\0\x7c\xe0\3\x1f\0"s}},
      {.bits = 16,
       .method = 3,
       .masks = {0xf800, 0x7e0, 0x1f},
       .rows = {"\x1f\0\x1f\0\0\xf8"s, "\0\xf8\xe0\7\x1f\0"s}},
      {.rows = {bottom, top}},
      {.height = -2, .rows = {top, bottom}},
      {.header_bytes = 12, .rows = {bottom, top}},
      {.palette = palette, .rows = {bottom, top}},
      // Masks count only if the method says so.
      {.header_bytes = 108, .masks = {0xff, 0xff00, 0xff0000}, .rows = {bottom, top}},
      {.bits = 32, .rows = {"\xff\0\0?\xff\0\0?\0\0\xff?"s, "\0\0\xff?\0\xff\0?\xff\0\0?"s}},
      {.header_bytes = 124,
       .bits = 32,
       .method = 3,
       .masks = {0xff00, 0xff0000, 0xff000000, 0},
       .rows = {"?\0\0\xff?\0\0\xff?\xff\0\0"s, "?\xff\0\0?\0\xff\0?\0\0\xff"s}},
  };
  for (const Bmp& bmp : cases) {
    SCOPED_TRACE(&bmp - cases);
    const std::string file = bmp.file();
    EXPECT_EQ(levels_of(file), expected);
    for (size_t length = 8; length < file.size(); ++length) {
      EXPECT_TRUE(fails_with<FileError>([&] { levels_of(file.substr(0, length)); }, {"cut short"}));
    }
  }
}

TEST(Bmp, HasTheLeftmostPixelInTheHighestBit) {
  const Bmp bmp = {.height = 1, .bits = 1, .palette = "\3\2\1?\6\5\4?", .rows = {"\xc0"}};
  EXPECT_EQ(levels_of(bmp.file()), Levels({4, 5, 6, 4, 5, 6, 1, 2, 3}));
}

TEST(Bmp, RoundsToTheNearestLevel) {
  Bmp bmp = {.height = 1, .bits = 32, .method = 3, .masks = {0xffc00000, 0x1f0, 1}, .rows = {""}};
  for (const uint32_t pixel : {2U << 22 | 3 << 4, 3U << 22 | 16 << 4 | 1, 1022U << 22 | 30 << 4}) {
    append_number<uint32_t>(bmp.rows[0], pixel);
  }
  EXPECT_EQ(levels_of(bmp.file()), Levels({0, 25, 0, 1, 132, 255, 255, 247, 0}));
}

TEST(Bmp, MayHoldRuns) {
  const std::string greys = "\0\0\0?\1\1\1?\2\2\2?\3\3\3?"s;
  const struct {
    int bits;
    std::string runs;
    Levels top_first;
  } cases[] = {
      {8, "\3\1\0\0\1\2\2\3"s, {2, 3, 3, 1, 1, 1}},
      {8, "\0\3\1\2\3?\0\0\4\2"s, {2, 2, 2, 1, 2, 3}},  // As they are, and a run too long.
      {8, "\1\1\0\2\1\1\1\3"s, {0, 0, 3, 1, 0, 0}},     // A move.
      {8, "\2\2\0\1"s, {0, 0, 0, 2, 2, 0}},             // An early end.
      {4, "\3\x12\0\0\0\3\x32\x10"s, {3, 2, 1, 1, 2, 1}},
  };
  for (const auto& row : cases) {
    SCOPED_TRACE(&row - cases);
    const Bmp bmp = {
        .bits = row.bits, .method = row.bits == 8 ? 1 : 2, .palette = greys, .rows = {}};
    const std::string file = bmp.file() + row.runs;
    Levels expected;
    for (const uint8_t level : row.top_first) expected.insert(expected.end(), 3, level);
    EXPECT_EQ(levels_of(file), expected);
    for (size_t length = 8; length < file.size(); ++length) {
      EXPECT_TRUE(fails_with<FileError>([&] { levels_of(file.substr(0, length)); }, {"cut short"}));
    }
  }
}

TEST(Bmp, HasAlphaUnlessThatIsPadding) {
  const Bmp declared = {.header_bytes = 124,
                        .height = 1,
                        .bits = 32,
                        .method = 3,
                        .masks = {0xff0000, 0xff00, 0xff, 0xff000000}};
  const Bmp plain = {.height = 1, .bits = 32};
  const auto with_row = [](Bmp bmp, const std::string& row) {
    bmp.rows = {row};
    return levels_of(bmp.file());
  };
  const std::string blue_on_clear = "\x09\0\0\xff\x09\0\0\0\x09\0\0\0"s;
  const Levels blue = {0, 0, 9, 0, 0, 9, 0, 0, 9};
  EXPECT_EQ(with_row(declared, blue_on_clear), Levels({0, 0, 9, 255, 255, 255, 255, 255, 255}));
  EXPECT_EQ(with_row(declared, "\x09\0\0\0\x09\0\0\0\x09\0\0\0"s), blue);
  EXPECT_EQ(with_row(plain, blue_on_clear), blue);
  EXPECT_EQ(with_row(plain, "\0\0\0\xff\0\0\0\0\0\0\0\xff"s),
            Levels({0, 0, 0, 255, 255, 255, 0, 0, 0}));
}

TEST(Bmp, IsRefusedWithTheCause) {
  const struct {
    Bmp bmp;
    std::string message;
  } cases[] = {
      {{.header_bytes = 16}, "a header of 16 bytes"},
      {{.height = 0}, "3 x 0 pixels"},
      {{.height = INT32_MIN}, "too large"},
      {{.bits = 4, .method = 1}, "compression method 1"},
      {{.bits = 0, .method = 5}, "compression method 5"},
      {{.bits = 1, .method = 3}, "compression method 3"},
      {{.method = 3}, "byte 54, within its header"},
      {{.bits = 16, .method = 3, .masks = {0, 2, 1}}, "mask 0x0"},
      {{.bits = 16, .method = 3, .masks = {8, 5, 2}}, "mask 0x5"},
      {{.bits = 16, .method = 3, .masks = {1, 2, 0x18000}}, "mask 0x18000"},
      {{.bits = 4, .palette = "one?two?"}, "colour 3 of a palette of 2"},
      {{.bits = 1, .colours = 1, .palette = "one?two?"}, "colour 1 of a palette of 1"},
      {{.bits = 1, .colours = 2}, "colour 0 of a palette of 0"},
  };
  for (const auto& row : cases) {
    EXPECT_TRUE(fails_with<FileError>([&] { levels_of(row.bmp.file()); }, {"a.bmp", row.message}));
  }
}

}  // namespace
}  // namespace ferry::testing
