// Runs the manual's code. The build makes a .inc of each page's C++ blocks, on the page's own
// lines.

// The pages state their results with assert.
#undef NDEBUG

#include <gtest/gtest.h>

#include <cassert>
#include <ferry/ferry.hpp>
#include <ferry/generation.hpp>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "support/scratch.hpp"

using namespace ferry;

namespace {

/// The pages write files to the working folder.
class Manual : public ::testing::Test {
 protected:
  void SetUp() override { std::filesystem::current_path(scratch_.folder()); }
  void TearDown() override { std::filesystem::current_path(home_); }

 private:
  std::filesystem::path home_ = std::filesystem::current_path();
  ferry::testing::Scratch scratch_;
};

// clang-format off
TEST_F(Manual, Guide) {
#include "guide.inc"
}

TEST_F(Manual, Compiling) {
#include "compiling.inc"
}

TEST_F(Manual, Precision) {
#include "precision.inc"
}

TEST_F(Manual, Data) {
#include "data.inc"
}

TEST_F(Manual, Distributed) {
#include "distributed.inc"
}

TEST_F(Manual, Onnx) {
  std::filesystem::copy(ferry::testing::beside_program("fixtures/five_garments.onnx"), "model.onnx");
  const Tensor images = rand({2, 1, 28, 28});
#include "onnx.inc"
  EXPECT_EQ(logits.shape(), Shape({2, 5}));
}

TEST_F(Manual, Language) {
  const std::string folder_or_name = ferry::testing::beside_program("fixtures/language/llama");
#include "language.inc"
  EXPECT_FALSE(answer.ids.empty());
}

TEST_F(Manual, Reference) {
#include "reference.inc"
}

TEST_F(Manual, FromFluxAndPyTorch) {
#include "from-flux-and-pytorch.inc"
}
// clang-format on

}  // namespace
