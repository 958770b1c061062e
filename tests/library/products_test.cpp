// What a GPU's plan for one set of sizes does around its products: epilogues over finer axes, and
// joining those that share an input.

#include <map>
#include <random>

#include "reference/reference.hpp"
#include "support/comparing.hpp"
#include "support/fusing.hpp"
#include "tensor/apply.hpp"

namespace ferry::testing {
namespace {

using T = const Tensor&;
using Function = std::function<Tensor(T)>;

/// Numbers that depend on the salt, and on nothing that changes between calls.
Tensor weights(T like, const Shape& shape, int salt) {
  std::vector<double> values(shape.elements());
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::sin(1.7 * i * (salt + 1) + salt) / 3;
  return Tensor(values, shape).to(like.device(), like.dtype());
}

Tensor dense(T x, int64_t features, int salt) {
  return matmul(x, transpose(weights(x, {features, x.size(-1)}, salt)));
}

Tensor biased(T x, int64_t features, int salt) {
  return dense(x, features, salt) + weights(x, {features}, salt + 50);
}

/// [samples, heads, tokens, features]
Tensor heads_of(T x, int64_t features) {
  return swap_axes(reshape(x, {x.size(0), x.size(1), -1, features}), 1, 2);
}

// The ways in which people write a rotary embedding of [samples, heads, tokens, features].

Tensor with_rotated_halves(T x, T cosines, T sines) {
  const Tensors halves = chunk(x, 2, -1);
  return x * concatenate({cosines, cosines}, -1) +
         concatenate({-halves[1], halves[0]}, -1) * concatenate({sines, sines}, -1);
}

Tensor by_halves(T x, T cosines, T sines) {
  const Tensors h = chunk(x, 2, -1);
  return concatenate({h[0] * cosines - h[1] * sines, h[1] * cosines + h[0] * sines}, -1);
}

Tensor by_neighbours(T x, T cosines, T sines) {
  const Tensor pairs = reshape(x, {x.size(0), x.size(1), x.size(2), -1, 2});
  const Tensor a = select(pairs, -1, 0), b = select(pairs, -1, 1);
  return reshape(stack({a * cosines - b * sines, b * cosines + a * sines}, -1), x.shape());
}

using Rotation = Tensor (*)(T, T, T);

/// Scores and values, without a softmax, since the reference has no kernel for attention.
Function attending(Rotation rotation, int64_t key_heads, bool has_bias) {
  return [=](T x) {
    const Tensor cosines = weights(x, {x.size(1), 8}, 7), sines = weights(x, {x.size(1), 8}, 8);
    const auto project = [&](int64_t heads, int salt) {
      return heads_of((has_bias ? biased : dense)(x, 16 * heads, salt), 16);
    };
    const Tensor q = project(4, 1), k = project(key_heads, 2), v = project(key_heads, 3);
    const Tensor turned_q = rotation(q, cosines, sines), turned_k = rotation(k, cosines, sines);
    const auto grouped = [&](T y) { return reshape(y, {x.size(0), key_heads, -1, x.size(1), 16}); };
    return matmul(matmul(grouped(turned_q), swap_axes(grouped(turned_k), -1, -2)), grouped(v));
  };
}

Tensor branches(T x) {
  const auto layer = [](T y, int64_t channels, int64_t taps, int salt) {
    return relu(conv(y, weights(y, {channels, y.size(1), taps, taps}, salt), {.pad = taps / 2}) +
                weights(y, {channels, 1, 1}, salt + 50));
  };
  return layer(layer(x, 8, 1, 1), 4, 3, 2) * layer(layer(x, 24, 1, 3), 4, 3, 4) *
         layer(layer(x, 16, 1, 5), 4, 3, 6);
}

/// A GPU's groups for `f`, solved by the reference. Gives the result and how many kernels each call
/// would have.
std::pair<Tensor, int> as_on_a_gpu(const Function& f, T x) {
  Trace trace;
  const Tensor result = f(trace.add_input(core::cpu::backend(), Internals::data(x).operand, x));
  const core::Graph graph = trace.finish().value();
  const core::Structure structure(graph, {}, &hopper, gpu_memory_bytes,
                                  core::Structure::Sizes::traced);

  std::map<int, char*> memory;
  for (size_t i = 0; i < structure.sources().size(); ++i) {
    const Trace::Source& source = trace.sources()[i];
    const Tensor& tensor = source.cell ? source.cell->value : source.tensor;
    memory[structure.sources()[i].buffer] =
        static_cast<char*>(Internals::data(tensor).buffer().address()) + source.offset;
  }
  const core::Operand output = {graph.nodes()[graph.outputs().at(0).node].result.dtype,
                                graph.outputs()[0].layout};
  const Tensor found = in_order(zeros(output.shape(), output.dtype), memory_order(output.layout));
  memory[structure.results().at(0)] = static_cast<char*>(Internals::data(found).buffer().address());

  std::vector<std::vector<double>> arena;
  for (const core::Group& group : structure.groups()) {
    std::vector<void*> buffers;
    for (const auto& [buffer, offset] : group.bindings()) {
      if (!memory.contains(buffer))
        memory[buffer] = reinterpret_cast<char*>(arena.emplace_back(1 << 13, NAN).data());
      buffers.push_back(memory[buffer] + offset);
    }
    std::span<void* const> rest = buffers;
    for (const core::Problem& problem : group.problems()) {
      core::reference::solve(problem, rest.first(problem.operands().size()));
      rest = rest.subspan(problem.operands().size());
    }
  }
  return {found, std::ranges::count(structure.groups(), false, &core::Group::is_invariant)};
}

struct Case {
  const char* name;
  Function f;
  Shape shape;
  int kernels;
};

std::vector<Case> cases(const Device& device = {}) {
  const auto with_layer = [&](bool interleaved) {
    return [layer = to(RotaryPositions(16, {.interleaved = interleaved}), device)](T x) {
      return dense(layer(dense(x, 32, 1)), 8, 2);
    };
  };
  const auto gated = [](T x) {
    const Tensor gate = reshape(select(x, 1, 0), {x.size(0), 1, x.size(2)});
    return x + gate * biased(x, x.size(2), 1);
  };
  const auto unlike = [](T x) {
    return matmul(abs(biased(x, 16, 1)), transpose(dense(x, 16, 2))) +
           sum(relu(biased(x, 8, 3)), {.axis = 1});
  };
  const auto costly = [](T x) { return matmul(gelu(dense(x, 16, 1)), transpose(dense(x, 16, 2))); };
  const auto dependent = [](T x) { return dense(swish(dense(x, 16, 1)) * dense(x, 16, 2), 8, 3); };
  const auto gated_halves = [](T x) {
    const Tensors halves = chunk(biased(x, 32, 1), 2, -1);
    return dense(swish(halves[0]) * halves[1], 8, 2);
  };
  const auto from_one_layer = [](T x) {
    const Tensor all = permute(reshape(biased(x, 96, 1), {2, 5, 3, 2, 16}), {2, 0, 3, 1, 4});
    const auto turned = [&](int64_t part) {
      return with_rotated_halves(select(all, 0, part), weights(x, {5, 8}, 7),
                                 weights(x, {5, 8}, 8));
    };
    return matmul(matmul(turned(0), swap_axes(turned(1), -1, -2)), select(all, 0, 2));
  };
  const auto cell = [](T x) {
    const Tensors gates = chunk(biased(x, 64, 1), 4, -1);
    return sigmoid(gates[0]) * tanh(gates[1]) + sigmoid(gates[2]) * gates[3];
  };
  return {{"rotated halves", attending(with_rotated_halves, 2, false), {2, 5, 24}, 3},
          {"one head of keys, and biases", attending(with_rotated_halves, 1, true), {1, 5, 24}, 3},
          {"halves", attending(by_halves, 2, true), {2, 5, 24}, 3},
          {"one token", attending(by_halves, 4, false), {1, 1, 24}, 3},
          {"neighbours", attending(by_neighbours, 2, false), {2, 5, 24}, 3},
          {"the layer", with_layer(false), {2, 5, 24}, 2},
          {"the layer, interleaved", with_layer(true), {2, 5, 24}, 2},
          {"a gate for each sample", gated, {3, 5, 16}, 1},
          {"unlike epilogues", unlike, {6, 24}, 3},
          {"a costly epilogue, which stays with its own columns", costly, {6, 24}, 3},
          {"a gated layer, whose second product waits for the first", dependent, {6, 24}, 3},
          {"a gate and its values from one layer", gated_halves, {2, 5, 24}, 3},
          {"q, k and v from one layer", from_one_layer, {2, 5, 24}, 3},
          {"a cell's four gates", cell, {6, 24}, 2},
          {"convolutions", branches, {2, 8, 3, 3}, 4}};
}

Tensor input_of(const Shape& shape) {
  const Tensor x = randn(shape, DType::f64);
  return shape.rank() == 4 ? in_order(x, core::channels_last_order(4)) : x;
}

TEST(Products, TakeInWhatFollowsThemAndJoinThoseBesideThem) {
  for (const auto& [name, f, shape, kernels] : cases()) {
    const Tensor x = input_of(shape);
    const auto [found, count] = as_on_a_gpu(f, x);
    EXPECT_EQ(count, kernels) << name;
    EXPECT_TRUE(is_close(found, f(x), 1e-6)) << name;
  }
}

TEST(Products, WeightsTooLargeToHoldTwiceStayApart) {
  for (const int64_t features : {1024, 8192}) {
    const Tensor first = broadcast_to(randn({features}), {4096, features}),
                 second = broadcast_to(randn({features}), {4096, features});
    const auto traced = [&](Trace& trace) {
      const Tensor x =
          trace.add_input(core::cpu::backend(), {DType::f32, core::row_major_layout({2, 4096})});
      // The plan makes the halves, and their copy counts all the same.
      const Autocast halves(DType::bf16);
      return matmul(matmul(x, first), transpose(matmul(x, second)));
    };
    EXPECT_EQ(std::ranges::count(groups_of(traced, &hopper), false, &core::Group::is_invariant),
              features == 1024 ? 3 : 4);
  }
}

/// One step of a program, on [2, 4, 32].
Tensor step(std::mt19937& random, T x, T earlier) {
  const auto pick = [&](const std::vector<int64_t>& all) { return all[random() % all.size()]; };
  const auto salt = static_cast<int>(random() % 40);
  const Tensor y = (random() % 2 == 0 ? dense : biased)(x, 32, salt);
  const int64_t size = pick({2, 4, 16, 32});
  const Tensor heads = heads_of(y, size);
  const auto merged = [&](T z) { return reshape(swap_axes(z, 1, 2), x.shape()); };
  const Tensor angles = weights(x, {4, size / 2}, salt);
  switch (random() % 13) {
    case 0: return merged(with_rotated_halves(heads, cos(angles), sin(angles)));
    case 1: return merged(by_halves(tanh(heads), cos(angles), sin(angles))) + y;
    case 2: return merged(by_neighbours(heads, cos(angles), sin(angles)));
    case 3: return merged(flip(heads, pick({0, 1, 2, 3})) * heads);
    case 4: return y * mean(earlier, {.axis = pick({0, 1, 2}), .keep_axes = true});
    case 5: return reshape(heads + heads_of(earlier, size), x.shape());
    case 6: {
      const int axis = pick({0, 1, 2});
      return concatenate({sin(chunk(y, 2, axis)[random() % 2]), chunk(earlier, 2, axis)[0]}, axis);
    }
    case 7: {
      const Tensor pairs = reshape(y, {2, 4, -1, 2, size / 2});
      const Tensor once = flip(pairs, 3) * 2 + pairs;
      return reshape(flip(once, 3) * sin(once), x.shape());
    }
    case 8: return dense(y, 32, 1) * dense(relu(biased(x, pick({8, 12, 24}), 2)), 32, 3);
    case 9: {
      const Tensor both = reshape(biased(x, 64, salt), {2, 4, pick({2, 4}), -1});
      const Tensors halves = chunk(random() % 2 == 0 ? both : tanh(both), 2, pick({2, 2, 3}));
      return reshape(sigmoid(halves[1]) * halves[0], x.shape());
    }
    case 10: {
      const Tensors parts = split(dense(x, 80, salt), {32, 16, 32}, -1);
      return (parts[2] + earlier) * dense(parts[1], 32, 5) + softmax(parts[0]);
    }
    case 11: return softmax(y) + softmax(abs(biased(x, 32, 4)), 1);
    default: return reshape(softmax(reshape(y, {pick({1, 2, 16}), -1})), x.shape()) + earlier;
  }
}

TEST(Products, RandomProgramsKeepTheirValues) {
  for (int number = 0; number < 300; ++number) {
    const auto program = [number](T x) {
      std::mt19937 random(number);
      Tensors values = {x};
      for (int i = 0; i < 4; ++i) {
        const Tensor input = values[random() % values.size()];
        values.push_back(step(random, input, values.back()));
      }
      return values.back() + dense(values[2], 32, 0);
    };
    seed(number);
    const Tensor x = input_of({2, 4, 32});
    ASSERT_TRUE(is_close(as_on_a_gpu(program, x).first, program(x), 1e-9)) << number;
  }
}

/// In deterministic mode every plan is one for just its sizes.
class HotProducts : public ::testing::Test {
 protected:
  HotProducts() { set_deterministic(true); }
  ~HotProducts() override { set_deterministic(false); }
};

TEST_F(HotProducts, GiveTheSameOnEveryDevice) {
  const std::vector<Case> all = cases();
  for (const Device& device : devices()) {
    const std::vector<Case> there = cases(device);
    for (size_t i = 0; i < all.size(); i += compiles_slowly(device) ? 5 : 1) {
      const Tensor x = input_of(all[i].shape);
      EXPECT_TRUE(is_close(compile(there[i].f)(x.to(device, DType::f32)), all[i].f(x), 1e-4))
          << all[i].name << " on " << device.name();
    }
  }
}

}  // namespace
}  // namespace ferry::testing
