#include "files/raw_files.hpp"
#include "io/arrays/npy.hpp"
#include "support/model_checks.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

using namespace std::string_literals;

const std::string one_to_six = "\0\1\0\2\0\3\0\4\0\5\0\6"s;

TEST(Npy, ObeysByteOrderAndFortranOrder) {
  const Scratch scratch;
  const std::string path = scratch.write("a", npy_file(">i2", "(2, 3)", one_to_six, true));
  for (const Tensor& array : {read_npy(path), map_npy(path)}) {
    EXPECT_EQ(array.dtype(), DType::i16);
    EXPECT_EQ(array.shape(), Shape({2, 3}));
    EXPECT_TRUE(holds(array, {1, 3, 5, 2, 4, 6}));
  }
  const std::string file = npy_file("|u1", "(2L, 2L, 2L)", "\0\1\2\3\4\5\6\7"s, true);
  EXPECT_TRUE(holds(parse_npy("a", {file}).rows({1, 0}), {1, 5, 3, 7, 0, 4, 2, 6}));
  EXPECT_TRUE(holds(read_npy(scratch.write("b", npy_file("|b1", "(2,)", "\0\7"s))), {0, 1}));
}

TEST(Npy, RefusesEveryTruncation) {
  const Scratch scratch;
  const std::string whole = npy_file(">i2", "(2, 3)", one_to_six, true);
  for (size_t length = 1; length < whole.size(); ++length) {
    const std::string path = scratch.write("a", whole.substr(0, length));
    EXPECT_TRUE(fails_with<FileError>([&] { read_npy(path); }, {path, "cut short"})) << length;
  }
}

TEST(Npy, NamesWhatIsWrong) {
  const Scratch scratch;
  const struct {
    std::string bytes, message;
  } cases[] = {
      {"", "empty"},
      {"<html>", "looks like HTML"},
      {"\x93NUMPY\7\0"s, "version 1, 2 or 3, found 7"},
      {"\x93NUMPY\2\0\xff\xff\xff\x7f"s, "at most 65535 bytes"},
      {npy_file("|u1", "(2,)", "abc"), "too long"},
      {npy_file("<f4", "(1000000, 1000000)", "a"), "needs 4000000000000 bytes"},
      {npy_file("<f4", "(4294967296, 4294967296)", ""), "overflows"},
      {npy_file("<U2000000000", "(4294967296,)", ""), "overflows"},
      {npy_file("|u1", "(1, 1, 1, 1, 1, 1, 1, 1, 1)", "a"), "at most 8 axes"},
      {npy_file("|u1", "(-1,)", ""), "expected a size"},
      {npy_file("|O", "(1,)", "a"), "Python objects"},
      {npy_file("<c8", "()", "12345678"), "\"<c8\""},
      {npy_file("<M8[s]", "()", "12345678"), "\"<M8[s]\""},
      {npy_file("|S2", "()", "ab"), "holds text"},
      {npy_file("<u8", "()", std::string(8, '\xff')), "too large for i64"},
  };
  for (const auto& row : cases) {
    const std::string path = scratch.write("a.npy", row.bytes);
    EXPECT_TRUE(fails_with<FileError>([&] { read_npy(path); }, {path, row.message}));
  }
}

TEST(Npy, IsWrittenAsNumPyWritesIt) {
  const Scratch scratch;
  write_npy(scratch.path("a"), transpose(Tensor({1.F, 4.F, 2.F, 5.F, 3.F, 6.F}, {3, 2})));
  const std::string path = beside_program("fixtures/stored.npz");
  EXPECT_EQ(contents_of(scratch.path("a")), unpack(npz_members(path, map_file(path)).at(1)).view);
}

TEST(Npy, IsMappedWithoutBeingRead) {
  const Scratch scratch;
  constexpr int64_t rows = 1 << 18;
  const std::string header = npy_file("|u1", "(262144, 1048576)", "");
  const std::string path = scratch.write("sparse.npy", header + "\5");
  std::filesystem::resize_file(path, header.size() + (rows << 20));
  const Dataset data(map_npy(path));
  EXPECT_TRUE(holds(sum(get_obs(data, {rows - 1, 0}).x, {.axis = 1}), {0, 5}));
}

TEST(Npz, ReadsEveryTypeThatNumPyWrote) {
  const DType dtypes[] = {DType::f64, DType::f32, DType::f16, DType::i64, DType::i32, DType::i16,
                          DType::i8,  DType::u8,  DType::i32, DType::i64, DType::i64};
  for (const std::string name : {"stored.npz", "compressed64.npz"}) {
    const NpzMembers arrays = read_npz(beside_program("fixtures/" + name));
    ASSERT_EQ(arrays.size(), 22);
    EXPECT_EQ(arrays.back().first, "big u8");
    for (size_t i = 0; i < arrays.size(); ++i) {
      SCOPED_TRACE(name + " " + arrays[i].first);
      EXPECT_EQ(arrays[i].second.dtype(), dtypes[i % std::size(dtypes)]);
      EXPECT_EQ(arrays[i].second.shape(), Shape({2, 3}));
      EXPECT_TRUE(holds(arrays[i].second, {1, 2, 3, 4, 5, 6}));
    }
  }
}

TEST(Npz, KeepsNamesOrderAndValues) {
  const Scratch scratch;
  const NpzMembers arrays = {{"z/é", rand({300, 200})},
                             {"scalar", full({}, 1, DType::boolean)},
                             {"empty", zeros({0, 3}, DType::i16)}};
  for (const bool compress : {false, true}) {
    write_npz(scratch.path("a"), arrays, {.compress = compress});
    const NpzMembers found = read_npz(scratch.path("a"));
    ASSERT_EQ(found.size(), arrays.size());
    for (size_t i = 0; i < arrays.size(); ++i) {
      EXPECT_EQ(found[i].first, arrays[i].first);
      EXPECT_EQ(found[i].second.dtype(), arrays[i].second.dtype());
      EXPECT_EQ(found[i].second.shape(), arrays[i].second.shape());
      EXPECT_TRUE(holds(found[i].second, values_of(arrays[i].second), 0));
    }
  }
  EXPECT_TRUE(fails_with([&] { write_npz(scratch.path("a"), {arrays[1], arrays[1]}); }, {"two"}));
  EXPECT_EQ(read_npz(scratch.path("a")).size(), 3);
  write_npz(scratch.path("a"), {{"half", ones({1}, DType::bf16)}});
  EXPECT_EQ(read_npz(scratch.path("a")).at(0).second.dtype(), DType::f32);
}

std::string archive_of(const std::string& npy, bool compress, int64_t zip64_from = INT64_MAX) {
  std::string bytes;
  const auto append = [&](std::span<const std::byte> more) {
    bytes.append(reinterpret_cast<const char*>(more.data()), more.size());
  };
  ZipWriter writer(append, zip64_from);
  writer.add("x.npy", {npy}, compress);
  writer.finish();
  return bytes;
}

TEST(Npy, GivesTheFirstOfSeveralArrays) {
  const Scratch scratch;
  // The long one has its header checked before it is unpacked.
  for (const int count : {1, 100'000}) {
    const std::string both =
        npy_file(">i2", "(6,)", one_to_six) +
        npy_file("|u1", "(" + std::to_string(count) + ",)", std::string(count, '?'));
    const std::string path = scratch.write("a.npy", both);
    const std::string archive = scratch.write("a.npz", archive_of(both, true));
    for (const Tensor& array : {read_npy(path), map_npy(path), read_npz(archive).at(0).second}) {
      EXPECT_TRUE(holds(array, {1, 2, 3, 4, 5, 6}));
    }
  }
}

TEST(Npz, RefusesWhatIsCutShortOrInconsistent) {
  const Scratch scratch;
  const auto is_refused = [&](const std::string& bytes, const std::string& message) {
    return fails_with<FileError>([&] { read_npz(scratch.write("a.npz", bytes)); },
                                 {"a.npz", message});
  };
  const std::string npy = npy_file(">i2", "(6,)", one_to_six);
  const std::string wide = archive_of(npy, true, 0);
  EXPECT_TRUE(holds(read_npz(scratch.write("a.npz", wide)).at(0).second, {1, 2, 3, 4, 5, 6}));
  for (size_t length = 2; length < wide.size(); ++length) {
    EXPECT_TRUE(is_refused(wide.substr(0, length), "cut short")) << length;
  }

  const auto changed = [&](bool compress, int64_t past_entry, const std::string& bytes) {
    std::string archive = archive_of(npy, compress);
    return archive.replace(archive.find("PK\1\2") + past_entry, bytes.size(), bytes);
  };
  EXPECT_TRUE(is_refused(changed(false, -1, "?"), "checksum"));
  EXPECT_TRUE(is_refused(changed(false, 8, "\1"), "encrypted"));
  EXPECT_TRUE(is_refused(changed(false, 10, "\14"), "method 12"));
  EXPECT_TRUE(is_refused(changed(false, 42, "\1"), "expected a member's header at byte 1"));
  EXPECT_TRUE(is_refused(changed(true, 27, "\x7f"), "cannot unpack to"));
  EXPECT_TRUE(is_refused(changed(true, 25, "\1"), "unpacks to"));
  EXPECT_TRUE(is_refused(archive_of(npy + std::string(1 << 20, '\0'), true), "too long"));
  EXPECT_TRUE(is_refused(npy, "not an npz file"));
}

}  // namespace
}  // namespace ferry::testing
