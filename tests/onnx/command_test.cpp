#include <sys/wait.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "support/scratch.hpp"
#include "writing.hpp"

namespace ferry::testing {
namespace {

using Json = nlohmann::json;

class RunCommand : public ::testing::Test {
 protected:
  RunCommand() {
    GraphWriter graph =
        GraphWriter().input("x", {"N", "2"}).input("by=", {}).stored("w", ones({2}));
    graph.node("Add", {"x", "w"}, "a").node("Mul", {"a", "by="}, "scores/0");
    graph.node("ArgMax", {"x"}, "best", {integer_attribute("axis", 1)});
    scratch.write("m.onnx", graph.output("scores/0").output("best").file());
    write_npy(scratch.path("x.data"), Tensor({1.F, 2.F, 4.F, 3.F}, {2, 2}));
    scratch.write("by.pb", tensor_message("", full({}, 10)).bytes);
  }

  int run(const std::string& arguments) {
    const std::string line = "cd '" + scratch.folder() + "' && '" + beside_program("../bin/ferry") +
                             "' run " + arguments + " >stdout 2>stderr";
    const int status = std::system(line.c_str());
    out = contents_of(scratch.path("stdout"));
    err = contents_of(scratch.path("stderr"));
    return WEXITSTATUS(status);
  }

  void expect_outputs() const {
    const NpzMembers arrays = read_npz(scratch.path("y.npz"));
    ASSERT_EQ(arrays.size(), 2);
    EXPECT_EQ(arrays[0].first, "scores/0");
    EXPECT_TRUE(holds(arrays[0].second, {20, 30, 50, 40}));
    EXPECT_EQ(arrays[1].first, "best");
    EXPECT_EQ(arrays[1].second.dtype(), DType::i64);
    EXPECT_EQ(arrays[1].second.shape(), Shape({2, 1}));
    EXPECT_TRUE(holds(arrays[1].second, {1, 0}));
  }

  const std::string whole = "--input x=x.data m.onnx --input by==by.pb --device cpu --out y.npz";
  Scratch scratch;
  std::string out, err;
};

TEST_F(RunCommand, DescribesAModelThatIsGivenNoInputs) {
  ASSERT_EQ(run("m.onnx"), 0) << err;
  EXPECT_TRUE(out.starts_with("input   x: f32 [N, 2]\n")) << out;
  ASSERT_EQ(run("m.onnx --json"), 0) << err;
  const Json description = Json::parse(out);
  EXPECT_EQ(description["inputs"][0], Json::parse(R"({"name":"x","dtype":"f32","shape":["N",2]})"));
  EXPECT_EQ(description["outputs"][1]["name"], "best");
  EXPECT_EQ(description["parameters"], 2);
}

TEST_F(RunCommand, GivesChosenValuesInAChosenPrecision) {
  ASSERT_EQ(run("m.onnx --input x=x.data --output a --dtype f16 --device cpu --out y.npz"), 0)
      << err;
  const NpzMembers arrays = read_npz(scratch.path("y.npz"));
  ASSERT_EQ(arrays.size(), 1);
  EXPECT_EQ(arrays[0].first, "a");
  EXPECT_TRUE(holds(arrays[0].second, {2, 3, 5, 4}));
  EXPECT_EQ(run("m.onnx --output b"), 1);
  EXPECT_NE(err.find("\"b\""), std::string::npos) << err;
  EXPECT_EQ(run("m.onnx --dtype i8"), 2);
}

TEST(SpeakExample, WritesTheVoicesSamplesAsAWavFile) {
  const Scratch scratch;
  GraphWriter voice = GraphWriter().input("input", {"1", "n"}, onnx_int64);
  voice.input("input_lengths", {"1"}, onnx_int64)
      .input("scales", {"3"})
      .stored("by", full({}, 0.125));
  voice.node("Cast", {"input"}, "ids", {integer_attribute("to", onnx_float)});
  scratch.write("v.onnx", voice.node("Mul", {"ids", "by"}, "output").output("output").file());
  scratch.write("v.onnx.json", R"({"audio": {"sample_rate": 16000},
      "inference": {"noise_scale": 0, "length_scale": 1, "noise_w": 0},
      "phoneme_id_map": {"_": [0], "^": [1], "$": [2], "\u0259": [4], "k": [99]}})");
  const auto speak = [&](const std::string& phonemes) {
    const std::string line = "cd '" + scratch.folder() + "' && '" +
                             beside_program("../examples/speak") + "' v.onnx " + phonemes +
                             " out.wav >log 2>&1";
    return std::system(line.c_str());
  };
  ASSERT_EQ(speak("\u0259k"), 0) << contents_of(scratch.path("log"));
  const std::string wav = contents_of(scratch.path("out.wav"));
  std::vector<int16_t> samples(7);
  ASSERT_EQ(wav.size(), 44 + 2 * samples.size());
  EXPECT_EQ(wav.substr(8, 8), "WAVEfmt ");
  std::memcpy(samples.data(), &wav[44], 2 * samples.size());
  EXPECT_EQ(samples, std::vector<int16_t>({4096, 0, 16384, 0, 32767, 0, 8192}));
  EXPECT_NE(speak("z"), 0);
}

TEST_F(RunCommand, WritesEachOutputUnderItsName) {
  ASSERT_EQ(run(whole), 0) << err;
  EXPECT_EQ(out, "scores/0: f32 [2, 2]\nbest: i64 [2, 1]\n");
  expect_outputs();
}

TEST_F(RunCommand, TimesTheCompiledModel) {
  ASSERT_EQ(run(whole + " --time --json"), 0) << err;
  EXPECT_GT(Json::parse(out)["ms"].get<double>(), 0);
  EXPECT_EQ(Json::parse(out)["mode"], "compiled");
  expect_outputs();
}

TEST_F(RunCommand, FailsWithTheCauseAndWritesNothing) {
  const struct {
    const char* arguments;
    int status;
    const char* message;
  } cases[] = {{"m.onnx --input x=x.data", 1, "by= is missing"},
               {"m.onnx --input x=by.pb --input by==by.pb", 1, "x: f32 [N, 2], found f32 []"},
               {"m.onnx --input z=x.data", 1, "no input z"},
               {"m.onnx --input x=x.data --input x=x.data", 1, "twice"},
               {"m.onnx --input x=gone.npy", 1, "gone.npy"},
               {"m.onnx --input x=m.onnx", 1, "m.onnx"},
               {"x.data", 1, "not an ONNX model"},
               {".", 1, "use ferry predict"},
               {"m.onnx --input x.data", 2, "NAME=FILE"},
               {"", 2, "MODEL"}};
  for (const auto& [arguments, status, message] : cases) {
    EXPECT_EQ(run(std::string(arguments) + " --device cpu --out y.npz"), status) << arguments;
    EXPECT_NE(err.find(message), std::string::npos) << err;
    EXPECT_EQ(out, "");
    EXPECT_FALSE(scratch.names().contains("y.npz"));
  }
}

}  // namespace
}  // namespace ferry::testing
