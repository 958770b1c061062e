#include "io/arrays/idx.hpp"

#include "support/model_checks.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

using namespace std::string_literals;

::testing::AssertionResult is_refused(const std::string& path, std::vector<std::string> message) {
  message.push_back(path);
  return fails_with<FileError>([&] { read_idx(path); }, message);
}

TEST(Idx, ReadsEveryTypeGzippedOrNotWhateverTheName) {
  const struct {
    char code;
    std::string elements;
    DType dtype;
    std::vector<double> values;
  } cases[] = {
      {0x08, "\x01\xfe", DType::u8, {1, 254}},
      {0x09, "\x01\xfe", DType::i8, {1, -2}},
      {0x0B, "\x01\x00\xff\xfe"s, DType::i16, {256, -2}},
      {0x0C, "\0\1\0\0\xff\xff\xff\xfe"s, DType::i32, {65536, -2}},
      {0x0D, "\x3f\xc0\0\0\xc0\0\0\0"s, DType::f32, {1.5, -2}},
      {0x0E, "\x3f\xf8\0\0\0\0\0\0\xc0\0\0\0\0\0\0\0"s, DType::f64, {1.5, -2}},
  };
  const Scratch scratch;
  for (const auto& [code, elements, dtype, values] : cases) {
    const std::string bytes = idx_file({2}, elements, code);
    for (const auto& path : {scratch.write("a.gz", bytes), scratch.write_gzipped("b", bytes)}) {
      const Tensor array = read_idx(path);
      EXPECT_EQ(array.dtype(), dtype);
      EXPECT_TRUE(holds(array, values, 0));
    }
  }
  EXPECT_EQ(read_idx(scratch.write("none", idx_file({0, 5}, ""))).shape(), Shape({0, 5}));
}

TEST(Idx, ReadsGzipStreamsThatWereJoined) {
  const Scratch scratch;
  const std::string plain = idx_file({2, 3}, "abcdef");
  for (size_t cut = 0; cut <= plain.size(); ++cut) {
    const std::string joined = contents_of(scratch.write_gzipped("a", plain.substr(0, cut))) +
                               contents_of(scratch.write_gzipped("b", plain.substr(cut)));
    EXPECT_EQ(read_idx(scratch.write("x", joined)).to_vector<uint8_t>(),
              std::vector<uint8_t>(plain.end() - 6, plain.end()))
        << cut;
  }
}

TEST(Idx, RefusesEveryTruncation) {
  const Scratch scratch;
  const std::string plain = idx_file({2, 3}, "abcdef");
  const std::string gzipped = contents_of(scratch.write_gzipped("whole", plain));
  for (size_t length = 1; length < plain.size(); ++length) {
    EXPECT_TRUE(is_refused(scratch.write("x", plain.substr(0, length)), {"cut short"}));
    EXPECT_TRUE(is_refused(scratch.write_gzipped("x", plain.substr(0, length)), {"cut short"}));
  }
  for (size_t length = 2; length < gzipped.size(); ++length) {
    EXPECT_TRUE(is_refused(scratch.write("x", gzipped.substr(0, length)), {"cut short"})) << length;
  }
}

TEST(Idx, NamesWhatIsWrong) {
  const Scratch scratch;
  std::string bad_checksum = contents_of(scratch.write_gzipped("x", idx_file({2}, "ab")));
  bad_checksum[bad_checksum.size() - 8] ^= 1;
  const std::string huge = idx_file({1 << 20, 1 << 20}, "ab");
  const struct {
    std::string bytes;
    std::vector<std::string> message;
  } cases[] = {
      {"", {"empty"}},
      {"\n<!DOCTYPE html><html>Not found", {"looks like HTML"}},
      {idx_file({2}, "ab", 0x0A), {"not an IDX file", "00 00 0a 01"}},
      {idx_file({2}, "abc"), {"too long", "needs 2 bytes"}},
      {bad_checksum, {"corrupt"}},
      {huge, {"cut short", "1099511627776", "found 2"}},
      {contents_of(scratch.write_gzipped("x", huge)), {"cut short", "at most"}},
      {idx_file({~0u, ~0u, ~0u}, ""), {"overflows"}},
      {idx_file(std::vector(9, 1u), "a"), {"at most 8 axes"}},
  };
  for (const auto& [bytes, message] : cases) {
    EXPECT_TRUE(is_refused(scratch.write("x.gz", bytes), message));
  }
  EXPECT_TRUE(is_refused(scratch.path("absent"), {"No such file"}));
  EXPECT_TRUE(is_refused(scratch.folder(), {"folder"}));
}

}  // namespace
}  // namespace ferry::testing
