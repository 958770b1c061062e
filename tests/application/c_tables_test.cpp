#include <dlpack/dlpack.h>
#include <ferry/ferry.h>

#include <cmath>
#include <ferry/ferry.hpp>

#include "cli/command.hpp"

namespace ferry::testing {
namespace {

using CTables = Command;

TEST_F(CTables, TakeANumberForEachColumn) {
  scratch.write("t.csv", "size,town,y\n1,York,a\n,Bath,b\n3,York,a\n4,Bath,b\n");
  scratch.write("new.csv", "size,town\nNA,York\n");
  json_of("train t.csv --test t.csv --label y --epochs 2 --device cpu --out run");
  const Json expected = json_of("predict run new.csv --device cpu")["predictions"][0];

  ferry_model* model = nullptr;
  ASSERT_EQ(ferry_model_load(scratch.path("run").c_str(), "cpu", &model), FERRY_OK);
  const std::unique_ptr<ferry_model, void (*)(ferry_model*)> freeing(model, ferry_model_free);
  const char* text = nullptr;
  ASSERT_EQ(ferry_model_describe(model, &text), FERRY_OK);
  const Json description = Json::parse(text);
  EXPECT_EQ(description["inputs"][0]["shape"][1], 2);
  EXPECT_EQ(description["encodings"][1]["categories"], Json::array({"Bath", "York"}));

  DLManagedTensor* row = to_dlpack(Tensor({double{NAN}, 1.0}, {1, 2}));
  DLManagedTensor* scores = nullptr;
  const ferry_status status = ferry_model_run(model, &row, 1, &scores, 1);
  row->deleter(row);
  ASSERT_EQ(status, FERRY_OK) << ferry_error_message();
  EXPECT_NEAR(max(from_dlpack(scores)).item<double>(), expected["probability"].get<double>(), 1e-6);
}

}  // namespace
}  // namespace ferry::testing
