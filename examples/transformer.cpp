// A small transformer that learns to sort lists of digits.
//
//     transformer [STEPS [SEED]]

#include <cstdio>
#include <ferry/ferry.hpp>
#include <string>

using namespace ferry;

constexpr int64_t digits = 10, length = 6, dims = 32;

Tensor random_lists(int64_t count) { return gpu((digits * rand({count, length})).to(DType::i64)); }

/// From lists [batch, length] to the logits [batch, length, digits] of the sorted lists.
struct Sorter {
  Embedding embed{digits, dims};
  Param positions{randn({length, dims})};
  Chain blocks{TransformerBlock(dims, {.nheads = 2}), TransformerBlock(dims, {.nheads = 2})};
  LayerNorm norm{dims};
  Dense head{dims, digits};
  FERRY_LAYER(embed, positions, blocks, norm, head)

  Tensor operator()(const Tensor& lists) const {
    return head(norm(blocks(embed(lists) + positions)));
  }
};

std::string spelled(const Tensor& list) {
  std::string text;
  for (const int digit : list.to_vector<int>()) text += std::to_string(digit);
  return text;
}

int main(int argc, char** argv) {
  const int steps = argc > 1 ? std::stoi(argv[1]) : 400;
  seed(argc > 2 ? std::stoi(argv[2]) : 0);

  const Sorter model = gpu(Sorter());
  const Optimiser optimiser =
      setup(AdamW{.eta = 0.01, .lambda = 0.01}, model, {.schedule = one_cycle(steps)});
  const auto step = compile([&](const Tensor& lists) {
    const auto loss = [&] { return logit_cross_entropy(model(lists), sort(lists)); };
    update(optimiser, model, with_gradient(loss, model).gradients);
  });

  const Tensor tests = random_lists(500);
  const auto share_sorted = [&] {
    const Tensor mistakes = sum(one_cold(model(tests)) != sort(tests), {.axis = -1});
    return mean(mistakes == 0).item<double>();
  };
  const double before = share_sorted();
  for (int i = 0; i < steps; ++i) step(random_lists(32));
  const double after = share_sorted();

  for (const Tensor& list : unstack(random_lists(3))) {
    std::printf("%s -> %s\n", spelled(list).c_str(), spelled(one_cold(model(list))).c_str());
  }
  std::printf("New lists sorted without a mistake: %.1f%% before, %.1f%% after\n", 100 * before,
              100 * after);
  return after > 0.8 ? 0 : 1;
}
