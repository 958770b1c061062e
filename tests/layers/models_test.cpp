#include <zlib.h>

#include <cstdlib>
#include <set>

#include "io/weights/safetensors.hpp"
#include "support/comparing.hpp"

namespace ferry::testing {
namespace {

/// The counts and digests are torchvision's, as scripts/peers/check_models.py prints them.
const struct {
  const char* name;
  Chain (*make)();
  Shape input;
  int64_t classes, parameters;
  uint32_t digest;
} networks[] = {
    {"resnet18", [] { return models::resnet18(); }, {2, 3, 224, 224}, 1000, 11689512, 0xfe32ec51},
    {"resnet50", [] { return models::resnet50(); }, {2, 3, 224, 224}, 1000, 25557032, 0x711f42c1},
    {"mobilenetv2",
     [] { return models::mobilenetv2(); },
     {2, 3, 96, 64},
     1000,
     3504872,
     0xa0006ce9},
    {"r3d18", [] { return models::r3d18(); }, {2, 3, 16, 112, 112}, 400, 33371472, 0x992fabaa},
    {"vitb16", [] { return models::vitb16(); }, {2, 3, 224, 224}, 1000, 86567656, 0x1351dac3},
};

/// The CRC-32 of the sorted lines "name [shape]".
uint32_t digest_of(const Chain& model) {
  std::set<std::string> lines;
  const detail::Fields fields(model);
  for (const detail::Field& field : fields.list()) {
    if (field.mode != nullptr) continue;
    const Shape shape = field.param != nullptr ? field.param->shape() : field.state->shape();
    lines.insert(field.path + " " + to_string(shape) + "\n");
  }
  uLong crc = 0;
  for (const std::string& line : lines) {
    crc = crc32(crc, reinterpret_cast<const Bytef*>(line.data()), line.size());
  }
  return crc;
}

TEST(Models, HaveTorchvisionsNamesAndShapes) {
  for (const auto& network : networks) {
    SCOPED_TRACE(network.name);
    const Chain model = network.make();
    EXPECT_EQ(parameter_count(model), network.parameters);
    EXPECT_EQ(digest_of(model), network.digest);
    EXPECT_EQ(output_size(model, network.input), Shape({2, network.classes}));
  }
}

TEST(Models, MatchTorchvision) {
  const char* folder = std::getenv("FERRY_TORCHVISION_DIR");
  if (folder == nullptr)
    GTEST_SKIP() << "scripts/peers/check_models.py runs this, with its weights.";
  for (const auto& network : networks) {
    const std::string stem = std::string(folder) + "/" + network.name;
    Chain model = network.make();
    load(model, stem + ".safetensors");
    const NamedTensors run = read_safetensors(stem + "_run.safetensors");
    on_every_target([&](const Target& on) {
      const Tensor y = cpu(on.prepare(to(model, on.device))(run.at("x").to(on.device)));
      const auto error = (max(abs(y - run.at("y"))) / max(abs(run.at("y")))).item<double>();
      std::printf("%s on %s, %s: largest error %.1e of the largest logit\n", network.name,
                  on.device.name().c_str(), on.compiled ? "compiled" : "eager", error);
      EXPECT_LT(error, 1e-4) << network.name;
    });
  }
}

TEST(Models, AreSizedFromTheirOptions) {
  const Chain mlp = models::mlp({.input = {5}, .classes = 3, .hidden = {4}});
  EXPECT_EQ(paths_of(mlp), std::vector<std::string>({"1.weight", "1.bias", "3.weight", "3.bias"}));
  EXPECT_EQ(mlp(ones({2, 5})).shape(), Shape({2, 3}));
  EXPECT_EQ(output_size(models::mobilenetv2({1, 7}), {2, 1, 28, 28}), Shape({2, 7}));
  EXPECT_TRUE(fails_with([] { models::vitb16({.input = {1, 28, 28}}); }, {"multiples of 16"}));
}

}  // namespace
}  // namespace ferry::testing
