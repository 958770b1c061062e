#include <nlohmann/json.hpp>

#include "support/model_checks.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

namespace fs = std::filesystem;

class Shards : public ::testing::Test {
 protected:
  Shards() {
    fs::create_directory(scratch.path("model"));
    write_safetensors(scratch.path("model/one"), {{"weight", full({1, 1}, 2)}}, {{"by", "me"}});
    write_safetensors(scratch.path("model/two"), {{"bias", full({1}, 5)}});
  }

  std::string index(const Metadata& files) const {
    return scratch.write("model/index.json", nlohmann::json({{"weight_map", files}}).dump(2));
  }

  static Tensor output_after(const std::string& path) {
    Dense layer(1, 1);
    load(layer, path);
    return layer(ones({1, 1}));
  }

  Scratch scratch;
};

TEST_F(Shards, LoadByTheirIndex) {
  const std::string path = index({{"weight", "one"}, {"bias", "two"}});
  EXPECT_TRUE(holds(output_after(path), {7}));
  EXPECT_EQ(read_safetensors_metadata(path), Metadata({{"by", "me"}, {"format", "pt"}}));

  write_safetensors(scratch.path("model/both"), {{"weight", ones({1, 1})}, {"bias", ones({1})}});
  EXPECT_TRUE(holds(output_after(index({{"weight", "one"}, {"bias", "both"}})), {3}));
  EXPECT_TRUE(holds(output_after(index({{"weight", "both"}, {"bias", "two"}})), {6}));
  EXPECT_TRUE(holds(output_after(index({{"weight", "both"}})), {2}));
}

TEST_F(Shards, LoadThroughACacheOfLinks) {
  index({{"weight", "a"}, {"bias", "b"}});
  fs::create_directories(scratch.path("snapshots/main"));
  for (const auto& [name, blob] : Metadata{{"a", "one"}, {"b", "two"}, {"index", "index.json"}}) {
    fs::create_symlink("../../model/" + blob, scratch.path("snapshots/main/" + name));
  }
  EXPECT_TRUE(holds(output_after(scratch.path("snapshots/main/index")), {7}));
}

TEST_F(Shards, StayWithinTheFolder) {
  fs::copy(scratch.path("model/two"), scratch.path("outside"));
  fs::create_symlink("../outside", scratch.path("model/link"));
  for (const std::string& name :
       std::vector<std::string>{"../outside", scratch.path("outside"), "link", "", {"two\0", 4}}) {
    const std::string path = index({{"weight", "one"}, {"bias", name}});
    EXPECT_TRUE(fails_with<FileError>([&] { output_after(path); }, {"not a path within"})) << name;
  }
}

TEST_F(Shards, HaveAllTheirFaultsNamedAtOnce) {
  scratch.write("model/short", contents_of(scratch.path("model/one")).substr(0, 20));
  const std::string path =
      index({{"a", "absent"}, {"b", "short"}, {"c", "two"}, {"d", "index.json"}});
  EXPECT_TRUE(fails_with<FileError>([&] { read_safetensors(path); },
                                    {"4 shards", "model/absent", "model/short is cut short",
                                     "model/two lacks the tensor c", "not a safetensors file"}));
  const Metadata cases = {{R"({"hidden_size": 8})", "no \"weight_map\""},
                          {R"({"weight_map": {"a": 1}})", "no file for the tensor"},
                          {R"({"weight_map": {"a)", "cut short"}};
  for (const auto& [text, message] : cases) {
    scratch.write("model/index.json", text);
    EXPECT_TRUE(fails_with<FileError>([&] { read_safetensors(path); }, {path, message}));
  }
}

TEST_F(Shards, AreNotSeenInAFileWhoseLengthBeginsWithABrace) {
  std::string header = R"({"a":{"dtype":"U8","shape":[],"data_offsets":[0,1]}})";
  header.resize('{', ' ');
  const std::string file = "{" + std::string(7, '\0') + header + "\7";
  EXPECT_TRUE(holds(read_safetensors(scratch.write("plain", file)).at("a"), {7}));
}

}  // namespace
}  // namespace ferry::testing
