#include "base/dlpack.hpp"

#include "support/comparing.hpp"

namespace ferry::testing {
namespace {

/// Another library's tensor: [[7, 5], [3, 1]], backwards and with gaps in its buffer.
struct Foreign {
  std::vector<float> buffer = {0, 1, 2, 3, 4, 5, 6, 7};
  int64_t shape[2] = {2, 2};
  int64_t strides[2] = {-4, -2};
  int deletions = 0;
  DLManagedTensor managed{
      {buffer.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, strides, 28},
      this,
      [](DLManagedTensor* self) { ++static_cast<Foreign*>(self->manager_ctx)->deletions; }};
};

TEST(DLPack, BorrowsUntilTheLastUse) {
  Foreign foreign;
  {
    const Tensor view = transpose(from_dlpack(&foreign.managed));
    foreign.buffer[1] = 10;
    EXPECT_TRUE(holds(view + 0, {7, 3, 5, 10}));
    EXPECT_EQ(foreign.deletions, 0);
  }
  EXPECT_EQ(foreign.deletions, 1);
}

TEST(DLPack, NeverWritesToWhatItBorrowed) {
  const Tensor owner = Tensor({1.F, 2.F}, {2});
  const State state(from_dlpack(to_dlpack(owner)));
  compile([&] { state.set(state + 1); })();
  EXPECT_TRUE(holds(state, {2, 3}));
  EXPECT_TRUE(holds(owner, {1, 2}));
}

TEST(DLPack, ACompiledFunctionReadsItInPlaceAtAnyAlignment) {
  const Tensor filters = randn({8, 8, 3, 3}), taps = randn({8, 1, 3, 3}), matrix = randn({8, 33});
  const auto all = [&](const Tensor& x) {
    const Tensor image = permute(x, {0, 3, 1, 2});
    return std::vector{x,
                       relu(x),
                       sum(x, {.axis = 1}),
                       softmax(x),
                       matmul(x, matrix),
                       matmul(x, swap_axes(x, 2, 3)),
                       conv(image, filters),
                       conv(image, taps, {.groups = 8}),
                       max_pool(image, {2, 2}),
                       dot_product_attention(x, x, x, {.need_weights = false}).y};
  };
  const auto checked = compile(all);
  const auto pure = compile_pure(all);
  const Tensor aligned = randn({1, 9, 9, 8});
  const std::vector<Tensor> expected = checked(aligned);
  for (const int64_t skipped : {1, 4, 15}) {
    const Tensor owner = concatenate({full({skipped}, NAN), reshape(aligned, {-1})});
    const Tensor x =
        from_dlpack(to_dlpack(reshape(slice(owner, 0, {.start = skipped}), aligned.shape())));
    for (const std::vector<Tensor>& found : {checked(x), pure(x)}) {
      EXPECT_EQ(Internals::data(found[0]).first_element().address(),
                (Internals::data(owner).first_element() + 4 * skipped).address());
      for (size_t i = 0; i < found.size(); ++i)
        EXPECT_EQ(found[i].to_vector<float>(), expected[i].to_vector<float>()) << i;
    }
  }
}

TEST(DLPack, SharesEveryDtypeOnEveryDeviceThatCan) {
  for (const Device& device : devices()) {
    if (device != Device() && !device.name().starts_with("cuda")) {
      EXPECT_TRUE(fails_with<DeviceError>([&] { to_dlpack(Tensor({1}, {1}).to(device)); },
                                          {device.name()}));
      continue;
    }
    for (int dtype = 0; dtype <= static_cast<int>(DType::boolean); ++dtype) {
      const Tensor x = slice(reshape(arange(12) + 1, {3, 4}).to(device, static_cast<DType>(dtype)),
                             1, {1, 4, 2});
      const Tensor back = from_dlpack(to_dlpack(x));
      EXPECT_EQ(Internals::data(back).first_element().address(),
                Internals::data(x).first_element().address());
      EXPECT_EQ(back.device(), device);
      EXPECT_EQ(back.dtype(), x.dtype());
      EXPECT_TRUE(is_close(back, x, 0));
    }
  }
}

TEST(DLPack, Version1IsReadOnlyAndAnyOtherIsRefused) {
  const Tensor x = Tensor({1.F, 2.F}, {2});
  DLManagedTensorVersioned* managed = to_dlpack_versioned(x);
  EXPECT_EQ(managed->version.major, 1);
  EXPECT_EQ(managed->flags, DLPACK_FLAG_BITMASK_READ_ONLY);
  managed->version = {2, 0};
  EXPECT_TRUE(fails_with<Error>([&] { from_dlpack_versioned(managed); }, {"version 2.0"}));
  managed->version = {1, 9};
  const Tensor back = from_dlpack_versioned(managed);
  EXPECT_EQ(Internals::data(back).first_element().address(),
            Internals::data(x).first_element().address());
  EXPECT_TRUE(holds(back, {1, 2}));
}

TEST(DLPack, LeavesWhatItRefusesToTheCaller) {
  Foreign foreign;
  foreign.managed.dl_tensor.dtype = {kDLComplex, 64, 1};
  EXPECT_TRUE(fails_with<ShapeError>([&] { from_dlpack(&foreign.managed); }, {"type code 5"}));
  EXPECT_EQ(foreign.deletions, 0);
}

}  // namespace
}  // namespace ferry::testing
