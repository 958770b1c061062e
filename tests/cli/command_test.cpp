#include "command.hpp"

#include <algorithm>
#include <ferry/device.hpp>

namespace ferry::testing {
namespace {

TEST_F(Command, ExitsWithTwoOnBadUsage) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "Usage"},
      {"fly", "fly"},
      {"train --epochs 0", "--epochs"},
      {"train --batch -1", "--batch"},
      {"train --batch 1.5", "--batch"},
      {"train --lr nan", "--lr"},
      {"train --seed -1", "--seed"},
      {"train --dtype f8", "--dtype"},
      {"train --model vgg", "convnet"},
      {"train --device tpu", "--device"},
      {"train --device cuda:x", "--device"},
      {"train --out ''", "--out"},
      {"train --augment blur", "flip"},
      {"train --task guess", "regression"},
      {"train --optimiser lion", "adamw"},
      {"train --schedule odd", "cosine"},
      {"train --weight-decay -1", "--weight-decay"},
      {"train --hidden 8,x", "--hidden"},
      {"evaluate run", "DATA"},
      {"predict run x --top 0", "--top"},
      {"predict run", "INPUT"},
      {"time", "WORKLOAD"},
      {"time resnet", "convnet-train"},
  };
  for (const auto& [arguments, message] : cases) expect_refusal(ferry(arguments), message, 2);
  EXPECT_EQ(ferry("--version").out, "ferry " FERRY_VERSION "\n");
  EXPECT_EQ(ferry("train --help").status, 0);
}

TEST_F(Command, LearnsOnEveryDevice) {
  for (const Device& device : devices()) {
    // PoCL and lavapipe are slow to compile, and the library's tests already train this network on
    // them.
    if (default_device() == Device() && device != Device()) continue;
    const Outcome outcome =
        ferry("train data --epochs 12 --batch 20 --json --device " + device.name());
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    const Json result = outcome.json();
    EXPECT_EQ(result["device"], device.name());
    EXPECT_EQ(result["classes"], Json({"1", "3", "5"}));
    EXPECT_EQ(result["train_samples"], 96);
    EXPECT_EQ(result["test_samples"], 32);
    const Json& epochs = result["epochs"];
    ASSERT_EQ(epochs.size(), 12);
    EXPECT_LT(epochs.back()["loss"].get<double>(), epochs[0]["loss"].get<double>() / 10);
    EXPECT_EQ(epochs.back()["test_accuracy"], 1);
    EXPECT_GT(epochs.back()["seconds"], 0);

    const Outcome again = train("--json --lr 0 --weights " + result["saved"].get<std::string>());
    ASSERT_EQ(again.status, 0) << again.err;
    EXPECT_LT(again.json()["epochs"][0]["loss"], 0.05);
  }
}

TEST_F(Command, LearnsInMixedPrecision) {
  for (const std::string dtype : {"bf16", "f16"}) {
    const Outcome outcome = ferry("train data --epochs 12 --batch 16 --json --dtype " + dtype);
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    const Json result = outcome.json();
    EXPECT_EQ(result["dtype"], dtype);
    EXPECT_EQ(result["epochs"].back()["test_accuracy"], 1);
    const std::string saved = contents_of(scratch.path(result["saved"]));
    EXPECT_EQ(saved.find("F16\""), std::string::npos);
  }
}

TEST_F(Command, RepeatsItselfFromTheSeed) {
  for (const char* arguments : {"--out a", "--out b", "--out c --seed 1"}) {
    ASSERT_EQ(train(std::string("--deterministic ") + arguments).status, 0);
  }
  EXPECT_TRUE(model_in("a") == model_in("b"));
  EXPECT_FALSE(model_in("a") == model_in("c"));
}

TEST_F(Command, NeverOverwritesARunUnasked) {
  EXPECT_NE(train("").out.find("Saved runs/convnet-1/model.safetensors"), std::string::npos);
  EXPECT_NE(train("").out.find("Saved runs/convnet-2/model.safetensors"), std::string::npos);

  scratch.write("old/model.safetensors", "precious");
  const Outcome refused = train("--out old");
  EXPECT_EQ(refused.status, 1);
  EXPECT_NE(refused.err.find("--overwrite"), std::string::npos);
  EXPECT_EQ(model_in("old"), "precious");
  EXPECT_EQ(train("--out old --overwrite").status, 0);
  EXPECT_NE(model_in("old").find("11.weight"), std::string::npos);

  for (const std::string name : {"checkpoint.safetensors", "metrics.csv", "report.html"}) {
    const std::string folder = "holds-" + name, inside = folder + "/";
    scratch.write(inside + name, "precious");
    EXPECT_THAT(train("--out " + folder).err, HasSubstr(name + " exists already"));
  }
}

TEST_F(Command, KeepsTheOldModelWhenSavingFails) {
  scratch.write("old/model.safetensors", "precious");
  const Outcome outcome = train("--out old --overwrite", "trap '' XFSZ; ulimit -f 64;");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_NE(outcome.err.find("File too large"), std::string::npos) << outcome.err;
  EXPECT_EQ(model_in("old"), "precious");
}

TEST_F(Command, RefusesBadFilesBeforeTraining) {
  expect_refusal(train("--out data/train-labels-idx1-ubyte/x"), "Not a directory");
  expect_refusal(train("--out new/run --weights absent"), "Cannot read absent");
  expect_refusal(train("--out new/run --test absent"), "Cannot read absent");

  const std::string images = "data/train-images-idx3-ubyte.gz";
  const std::string whole = contents_of(scratch.path(images));
  scratch.write(images, whole.substr(0, whole.size() / 2));
  expect_refusal(train(""), images + " is cut short");
  scratch.write(images, idx_file({1, 8, 8}, std::string(64, 'a')));
  expect_refusal(train(""), images + " holds 1 images, but data/train-labels-idx1-ubyte holds 96");
  std::filesystem::remove(scratch.path(images));
  expect_refusal(train(""), "train-images-idx3-ubyte");
}

TEST_F(Command, SavesNothingWhenTheLossIsNotFinite) {
  const Outcome outcome = train("--lr 1e38");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_NE(outcome.err.find("not finite"), std::string::npos) << outcome.err;
  EXPECT_EQ(scratch.names(), Names{"data"});
}

TEST_F(Command, UsesANamedDeviceOrFails) {
  expect_refusal(ferry("train data --out run --device cuda:99"), "cuda");
  expect_refusal(ferry("time convnet-train --device cuda", "FERRY_DISABLE=cuda"), "FERRY_DISABLE");
  if (!functional("cuda")) expect_refusal(ferry("train data --device cuda"), "libcuda.so.1");
}

TEST_F(Command, SaysOnceThatThereIsNoGpu) {
  const std::string arguments = "time convnet-train --batch 2",
                    no_gpu = "FERRY_DISABLE=cuda,vulkan,opencl";
  const Outcome told = ferry(arguments, no_gpu);
  EXPECT_EQ(told.json()["device"], "cpu");
  EXPECT_EQ(std::count(told.err.begin(), told.err.end(), '\n'), 1) << told.err;
  EXPECT_NE(told.err.find("FERRY_DISABLE"), std::string::npos) << told.err;

  const Outcome quiet = ferry("train data --epochs 1", no_gpu + " FERRY_QUIET=1");
  EXPECT_EQ(quiet.status, 0);
  EXPECT_EQ(quiet.err.find("FERRY_DISABLE"), std::string::npos) << quiet.err;
}

TEST_F(Command, TrainsAnotherReadyNetwork) {
  expect_refusal(ferry("train data --model vitb16"), "multiples of 16");
  const Outcome outcome = ferry("train data --model mlp --epochs 1 --json");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.json()["model"], "mlp");
}

TEST_F(Command, TimesAStep) {
  const Outcome outcome = ferry("time convnet-train --batch 2 --eager");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Json result = outcome.json();
  EXPECT_EQ(result["workload"], "convnet-train");
  EXPECT_GT(result["ms"], 0);
  for (const char* key : {"spread_ms", "first_step_s", "reserved_gb"}) {
    EXPECT_GE(result.at(key).get<double>(), 0) << key;
  }
}

}  // namespace
}  // namespace ferry::testing
