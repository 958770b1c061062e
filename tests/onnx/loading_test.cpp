#include <random>

#include "support/scratch.hpp"
#include "writing.hpp"

namespace ferry::testing {
namespace {

GraphWriter adding(const Message& w) {
  return GraphWriter().input("x", {"2"}).stored(w).node("Add", {"x", "w"}, "y").output("y");
}

OnnxModel from_bytes(const std::string& bytes) {
  return load_onnx(std::as_bytes(std::span(bytes)));
}

::testing::AssertionResult is_refused(const GraphWriter& graph, const Words& parts,
                                      int opset = 17) {
  return fails_with<FileError>([&] { graph.load(opset); }, parts);
}

TEST(Loading, ListsAllThatIsMissingAtOnce) {
  const GraphWriter graph =
      GraphWriter()
          .input("words", {"2"}, onnx_string)
          .stored(tensor_header("counts", onnx_uint32, {0}))
          .node("Frobnicate", {"words", "counts"}, "a")
          .node("Frobnicate", {"a"}, "b")
          .node("Pad", {"b", "b"}, "c", {text_attribute("mode", "mirror")})
          .node("Relu", {"c"}, "d", {integer_attribute("leak", 1)})
          .node("Gelu", {"d"}, "e")
          .node("Conv", {"e"}, "f", {text_attribute("group", "2"), list_attribute("strides", {0})})
          .node("Cast", {"f"}, "y", {integer_attribute("to", 17)})
          .output("y");
  EXPECT_TRUE(is_refused(
      graph, {"opset 17", "the operator Frobnicate, in node \"a\" and 1 more",
              "Pad with mode = \"mirror\", in node \"c\"", "Relu with the attribute leak",
              "Gelu before opset 20", "Conv without input 1", "wrong kind of value for group",
              "Conv with strides = [0]", "Cast with the type float8e4m3fn",
              "the type string, in input \"words\"", "the type uint32, in tensor \"counts\""}));
}

TEST(Loading, RefusesAnOpsetWhoseMeaningsItCannotKnow) {
  EXPECT_TRUE(is_refused(adding(tensor_message("w", ones({2}))), {"opset 99", "opsets after"}, 99));
  EXPECT_TRUE(is_refused(adding(tensor_message("w", ones({2}))), {"Add before opset 6"}, 5));
}

TEST(Loading, SortsNodesAndNamesFaultsOfStructure) {
  const GraphWriter start = GraphWriter().input("x", {"1"}).output("y");
  const auto with = [&] { return GraphWriter(start); };
  EXPECT_TRUE(
      holds(with().node("Neg", {"a"}, "y").node("Exp", {"x"}, "a").load()(zeros({1})), {-1}));
  EXPECT_TRUE(is_refused(with().node("Add", {"x", "a"}, "y").node("Neg", {"y"}, "a"), {"cycle"}));
  EXPECT_TRUE(is_refused(with().node("Identity", {"y"}, "y"), {"cycle", "\"y\""}));
  EXPECT_TRUE(is_refused(with().node("Neg", {"z"}, "y"), {"reads \"z\", which nothing gives"}));
  EXPECT_TRUE(is_refused(with().node("Neg", {"x"}, "y").node("Neg", {"x"}, "y"), {"twice"}));
  EXPECT_TRUE(is_refused(with(), {"nothing gives the output \"y\""}));

  GraphWriter nested = start;
  for (int i = 0; i < 40; ++i) nested = with().node("If", {"x"}, "y", {nested.as_attribute("g")});
  EXPECT_TRUE(is_refused(nested, {"nested more than 32 deep"}));
}

TEST(Loading, TakesAVeryLongChainWrittenBackwards) {
  constexpr int length = 30000;
  GraphWriter graph = GraphWriter().input("0", {"1"}).output(std::to_string(length));
  for (int i = length; i > 0; --i) graph.node("Neg", {std::to_string(i - 1)}, std::to_string(i));
  EXPECT_TRUE(holds(graph.load()(full({1}, 3)), {3}));
}

TEST(Loading, ChecksSizesBeforeAllocating) {
  const auto w = [](const std::vector<int64_t>& sizes) {
    return adding(tensor_header("w", onnx_float, sizes).text(9, "12345678"));
  };
  EXPECT_TRUE(is_refused(w({int64_t{1} << 40}), {"\"w\"", "needs 4398046511104 bytes, but has 8"}));
  EXPECT_TRUE(is_refused(w({int64_t{1} << 32, int64_t{1} << 32}), {"\"w\"", "overflows"}));
  EXPECT_TRUE(is_refused(w({-2}), {"\"w\"", "negative"}));
  EXPECT_TRUE(is_refused(w({1, 1, 1, 1, 1, 1, 1, 1, 2}), {"\"w\"", "at most 8 axes"}));
  EXPECT_TRUE(is_refused(adding(tensor_header("w", onnx_int64, {1 << 30}).number(7, 1)),
                         {"needs 1073741824 values, but has 1"}));

  const OnnxModel grows = GraphWriter()
                              .input("x", {"1"})
                              .stored("shape", integers({1 << 25, 1 << 25}))
                              .node("Expand", {"x", "shape"}, "a")
                              .node("Neg", {"a"}, "y")
                              .output("y")
                              .load();
  EXPECT_TRUE(fails_with<OutOfMemoryError>([&] { grows(ones({1})); }, {"out of memory"}));
}

TEST(Loading, ReadsEveryEncodingOfATensor) {
  const Scratch scratch;
  const auto read = [&](const Message& m) {
    return read_onnx_tensor(scratch.write("t.pb", m.bytes));
  };
  EXPECT_TRUE(holds(read(tensor_header("", onnx_float, {2}).real(4, 1.5).real(4, -2)), {1.5, -2}));
  EXPECT_TRUE(
      holds(read(tensor_header("", onnx_int64, {2}).number(7, -3).number(7, 300)), {-3, 300}));
  EXPECT_TRUE(holds(read(tensor_header("", onnx_type(DType::i8), {1}).number(5, -7)), {-7}));
  EXPECT_TRUE(holds(read(tensor_header("", onnx_type(DType::f16), {}).number(5, 0xc000)), {-2}));
  EXPECT_TRUE(holds(read(tensor_header("", onnx_bool, {2}).text(9, {'\0', '\7'})), {0, 1}));
}

TEST(Loading, TakesPackedListsAndPassesOverUnknownFields) {
  // The bytes are spelled out, since Message shares its keys with the reader.
  const Message floats =
      Message().text(1, "value_floats").number(20, 6).text(7, {"\0\0\xc0\x3f\0\0\0\xc0", 8});
  const Message ints = Message()
                           .text(1, "value_ints")
                           .number(20, 7)
                           .text(8, "\x96\1\xfe\xff\xff\xff\xff\xff\xff\xff\xff\1");
  const std::string unknown =
      "\xf8\7\x96\1"
      "\xf9\7(eight.)"
      "\xfa\7\3abc"
      "\xfd\7four";
  const auto constant_plus = [&](const Message& value, const Tensor& x) {
    const GraphWriter graph = GraphWriter()
                                  .input("x", {"2"}, onnx_type(x.dtype()))
                                  .node("Constant", {}, "w", {value})
                                  .node("Add", {"x", "w"}, "y")
                                  .output("y");
    return from_bytes(unknown + graph.file())(x);
  };
  EXPECT_TRUE(holds(constant_plus(floats, zeros({2})), {1.5, -2}));
  EXPECT_TRUE(holds(constant_plus(ints, integers({0, 0})), {150, -2}));
}

TEST(Loading, NamesFaultsOfEncoding) {
  const std::string endless(10, '\xff');
  const auto with_attribute = [](const Message& attribute) {
    return GraphWriter().node("Constant", {}, "y", {attribute}).output("y").file();
  };
  const struct {
    std::string bytes, message;
  } cases[] = {
      {"\x08" + endless + "\1", "more than 10 bytes"},
      {"\x0b", "wire type 3"},
      {"\x02\1a", "the number 0"},
      {Message().varint(uint64_t{1} << 32).varint(1).bytes, "the number 536870912"},
      {Message().varint(onnx::delimited(7)).varint(UINT64_MAX).bytes, "runs past the end"},
      {"\x09seven..", "runs past the end"},
      {with_attribute(Message().text(7, "12345")), "a list of floats has 5 bytes"},
      {with_attribute(Message().text(8, "\1\x80")), "runs past the end"},
      {adding(tensor_header("w", onnx_int64, {2}).text(7, "\1\2\x80")).file(), "a damaged number"},
  };
  const std::string version = Message().number(1, 8).bytes;
  for (const auto& row : cases) {
    EXPECT_TRUE(fails_with<FileError>([&] { from_bytes(version + row.bytes); }, {row.message}));
  }
}

TEST(Loading, SaysWhatAWrongFileLooksLike) {
  const Scratch scratch;
  const auto fails = [&](const std::string& bytes, const std::string& part) {
    return fails_with<FileError>([&] { load_onnx(scratch.write("a.onnx", bytes)); },
                                 {"a.onnx", part});
  };
  EXPECT_TRUE(fails("", "empty"));
  EXPECT_TRUE(fails("<!DOCTYPE html><html></html>", "HTML"));
  EXPECT_TRUE(fails("version https://git-lfs.github.com/spec/v1\n", "Git LFS"));
  const std::string whole = adding(tensor_message("w", ones({2}))).file();
  for (size_t size = 1; size < whole.size(); ++size) {
    EXPECT_TRUE(fails(whole.substr(0, size), "cut short")) << size << " bytes";
  }
}

TEST(Loading, ADamagedFileGivesAnErrorOrAModel) {
  const std::string whole =
      contents_of(beside_program("fixtures/exported/attention-opset14/model.onnx"));
  std::mt19937 random(0);
  int refused = 0;
  for (int trial = 0; trial < 500; ++trial) {
    std::string bytes = whole;
    for (int i = 0; i < 3; ++i) bytes[random() % bytes.size()] = static_cast<char>(random());
    try {
      from_bytes(bytes);
    } catch (const FileError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
}

class ExternalData : public ::testing::Test {
 protected:
  ExternalData() {
    const float values[] = {99, 1, 2};
    data = {reinterpret_cast<const char*>(values), sizeof(values)};
    scratch.write("m/w.bin", data);
    scratch.write("w.bin", data);
  }

  static GraphWriter graph(const std::string& location, const std::string& offset = "4",
                           const std::string& length = "8") {
    Message w = tensor_header("w", onnx_float, {2}).number(14, 1);
    w.part(13, Message().text(1, "location").text(2, location));
    w.part(13, Message().text(1, "offset").text(2, offset));
    return adding(w.part(13, Message().text(1, "length").text(2, length)));
  }

  Tensor weights_of(const GraphWriter& model) const {
    return load_onnx(scratch.write("m/a.onnx", model.file()))(zeros({2}));
  }

  ::testing::AssertionResult fails(const GraphWriter& model, const std::string& part) const {
    return fails_with<FileError>([&] { weights_of(model); }, {part});
  }

  Scratch scratch;
  std::string data;
};

TEST_F(ExternalData, IsFoundBesideTheModelFromAnyWorkingFolder) {
  EXPECT_TRUE(holds(weights_of(graph("w.bin")), {1, 2}));
  scratch.write("m/deep/w.bin", data);
  EXPECT_TRUE(holds(weights_of(graph("deep/w.bin", "0")), {99, 1}));

  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(scratch.path("m"));
  EXPECT_NO_THROW(load_onnx("a.onnx"));
  std::filesystem::current_path(before);
}

TEST_F(ExternalData, MayNotLeaveTheFolder) {
  std::filesystem::create_symlink(scratch.path("w.bin"), scratch.path("m/link.bin"));
  for (const std::string& location :
       Words{"../w.bin", "deep/../../w.bin", "link.bin", scratch.path("m/w.bin")}) {
    EXPECT_TRUE(fails(graph(location), "within the model's folder")) << location;
  }
  EXPECT_TRUE(is_refused(graph("w.bin"), {"loaded by its path"}));
}

TEST_F(ExternalData, MayBeLinkedAsTheModelIs) {
  std::filesystem::create_symlink(scratch.write("blobs/1", graph("x.bin").file()),
                                  scratch.path("m/b.onnx"));
  std::filesystem::create_symlink(scratch.write("blobs/2", data), scratch.path("m/x.bin"));
  EXPECT_TRUE(holds(load_onnx(scratch.path("m/b.onnx"))(zeros({2})), {1, 2}));
}

TEST_F(ExternalData, MustBeWholeAndOfTheRightLength) {
  EXPECT_TRUE(fails(graph("w.bin", "8"), "needs 8 bytes from byte 8"));
  EXPECT_TRUE(fails(graph("w.bin", "9223372036854775807"), "has only 12"));
  EXPECT_TRUE(fails(graph("w.bin", "-4"), "\"-4\""));
  EXPECT_TRUE(fails(graph("w.bin", "4", "4"), "needs 8 bytes, but has 4"));
  EXPECT_TRUE(fails(graph("gone.bin"), "gone.bin"));
}

}  // namespace
}  // namespace ferry::testing
