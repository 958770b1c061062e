// Each operation and its gradients, against the f64 reference and against finite differences.

#include "support/comparing.hpp"

namespace ferry::testing {
namespace {

using In = const Tensors&;

struct Operation {
  const char* name;
  std::vector<Shape> shapes;  ///< Axis 0 of the first is the one that is emptied.
  Tensor (*f)(In);
  /// These rows between them reach every primitive, and run even where kernels compile slowly.
  bool is_essential = false;
};

Tensor positive(const Tensor& x) { return x * x + 0.5; }

const Operation operations[] = {
    {"views",
     {{2, 3, 4}},
     [](In x) {
       return broadcast_to(permute(flatten(slice(x[0], 2, {3, 0, -2})), {1, 0}),
                           {2, 6, x[0].size(0)});
     },
     true},
    {"map", {{3, 4}, {4}}, [](In x) { return x[0] * x[1]; }, true},
    {"sum",
     {{3, 4, 5}},
     [](In x) {
       return sum(x[0], {.axis = {0, 2}});
     },
     true},
    {"variance", {{3, 12}}, [](In x) { return var(x[0], {.axis = 1}); }, true},
    {"max pool",
     {{2, 4, 5, 4}},
     [](In x) {
       return max_pool(x[0], {3, 2}, {.stride = 2});
     },
     true},
    {"matmul", {{5, 4}, {4, 3}}, [](In x) { return matmul(x[0], x[1]); }, true},
    {"conv", {{2, 4, 5, 4}, {4, 4, 3, 2}}, [](In x) { return conv(x[0], x[1], {.pad = 1}); }, true},

    {"gather",
     {{5, 4}},
     [](In x) {
       return gather(x[0], Tensor({3, 0, -1, 3, 1, 3}, {2, 3}).to(x[0].device()), 1);
     },
     true},
    {"concatenate",
     {{3, 2}, {2, 2}},
     [](In x) {
       return cumsum(concatenate({x[0], x[1], x[0]}), 0);
     },
     true},

    {"take along axis",
     {{3, 1, 4}},
     [](In x) {
       return take_along_axis(x[0], Tensor({3, 0, 2, 2}, {1, 2, 2}).to(x[0].device()), 2);
     }},
    {"scatter",
     {{3, 5}},
     [](In x) {
       const Tensor places = Tensor({2, 0, 2, 2, 0}, {5}).to(x[0].device());
       Tensors all;
       for (const Combine combine : {Combine::sum, Combine::mean, Combine::max, Combine::min}) {
         all.push_back(scatter(x[0], places, 4, {1, combine}));
       }
       return stack(all, 1);
     }},
    {"scatter along axis",
     {{2, 3}},
     [](In x) {
       return scatter_along_axis(x[0], Tensor({1, 1, 0}, {1, 3}).to(x[0].device()), 2, {1});
     }},
    {"long cumsum", {{2, 600}}, [](In x) { return cumsum(x[0] / 16); }},
    {"sort", {{2, 37, 3}}, [](In x) { return sort(x[0], {.axis = 1}); }},
    {"top k", {{3, 9}}, [](In x) { return top_k(x[0], 4).values; }},
    {"unstack",
     {{2, 5}},
     [](In x) {
       return unstack(x[0], 1)[3] * split(x[0], {1, 0, 4}, 1)[0];
     }},
    {"clip", {{9}}, [](In x) { return clip(x[0], -0.5, 0.7) * sign(x[0]); }},
    {"add", {{3, 1}, {4}}, [](In x) { return x[0] + x[1]; }},
    {"subtract", {{3, 4}, {}}, [](In x) { return -x[0] - x[1]; }},
    {"divide", {{3, 4}, {1, 4}}, [](In x) { return x[0] / positive(x[1]); }},
    {"pow", {{3, 4}, {4}}, [](In x) { return pow(positive(x[0]), x[1]) + pow(x[0], 3); }},
    {"extremes", {{3, 4}, {4}}, [](In x) { return maximum(x[0], x[1]) * minimum(x[0], x[1] / 2); }},
    {"where", {{3, 4}, {4}}, [](In x) { return where((x[0] > 0) & (x[1] < 1), log(x[0]), x[1]); }},
    {"abs", {{9}}, [](In x) { return abs(x[0]) + floor(x[0]) + ceil(x[0]); }},
    {"exponentials", {{9}}, [](In x) { return exp(x[0]) * expm1(x[0] / 2); }},
    {"logarithms", {{9}}, [](In x) { return log(positive(x[0])) + log1p(sqrt(positive(x[0]))); }},
    {"sigmoids", {{9}}, [](In x) { return tanh(x[0]) * erf(x[0]); }},
    {"waves", {{9}}, [](In x) { return sin(x[0]) + cos(2 * x[0]); }},
    {"pointwise",
     {{3, 4}, {4}},
     [](In x) {
       static const Pointwise f(
           [](const Tensor& a, const Tensor& b) { return a / (1 + abs(a * b)); });
       return f(x[0], x[1]) + f(x[0], 2);
     }},
    {"flip", {{3, 4}}, [](In x) { return flip(transpose(x[0]), 0); }},
    {"mean",
     {{3, 4, 5}},
     [](In x) {
       return mean(x[0], {.axis = {0, -1}, .keep_axes = true});
     }},
    {"mean of all", {{40, 33}}, [](In x) { return mean(x[0]); }},
    {"max",
     {{3, 4, 5}},
     [](In x) {
       return max(x[0], {.axis = {1, 2}});
     }},
    {"min", {{2, 300}}, [](In x) { return min(x[0], {.axis = 1}); }},
    {"padded max pool",
     {{2, 3, 5, 6}},
     [](In x) {
       return max_pool(x[0], {3, 3}, {.stride = 2, .pad = 1, .ceil_mode = true});
     }},
    {"mean pool",
     {{2, 3, 4, 3, 6}},
     [](In x) {
       return mean_pool(x[0], {2, 2, 3}, {.pad = 1, .ceil_mode = true});
     }},
    {"dilated pool",
     {{2, 3, 9}},
     [](In x) { return max_pool(x[0], {3}, {.stride = 1, .dilation = 2}); }},
    {"batched matmul", {{2, 1, 3, 4}, {3, 4, 2}}, [](In x) { return matmul(x[0], x[1]); }},
    {"rows times matrix", {{2, 3, 4}, {5, 4}}, [](In x) { return matmul(x[0], transpose(x[1])); }},
    {"matrix times vector", {{3, 4}, {4}}, [](In x) { return matmul(x[0], x[1]); }},
    {"1-D conv",
     {{2, 4, 9}, {6, 2, 3}},
     [](In x) {
       return conv(x[0], x[1], {.stride = 2, .pad = {3, -1}, .dilation = 2, .groups = 2});
     }},
    {"3-D conv",
     {{1, 2, 3, 4, 3}, {3, 2, 2, 3, 1}},
     [](In x) {
       return conv(x[0], x[1], {.stride = {1, 2, 2}, .pad = SamePad{}});
     }},
    {"transposed conv",
     {{2, 4, 3, 2}, {4, 3, 3, 2}},
     [](In x) {
       return conv_transpose(x[0], x[1], {.stride = 2, .pad = {1, 0}, .outpad = 1, .groups = 2});
     }},
};

enum class Form { dense, strided, empty };

/// Random values in f32, so that every dtype starts from the same ones.
Tensors inputs_for(const Operation& operation, Form form) {
  seed(1);
  Tensors inputs;
  for (Shape shape : operation.shapes) {
    if (form == Form::empty && inputs.empty()) shape[0] = 0;
    inputs.push_back(randn(shape));
  }
  return inputs;
}

/// The same values with reversed axes, gaps and an offset, made on the device itself.
Tensor strided(const Tensor& x, const Device& device) {
  if (x.rank() == 0) return x.to(device);
  const Tensor stored = unsqueeze(flip(transpose(x), 0), -1) * Tensor({NAN, 1.F}, {2});
  const Tensor moved = Tensor(values_of(stored), stored.shape()).to(device, x.dtype());
  return transpose(flip(reshape(slice(moved, -1, {1}), transpose(x).shape()), 0));
}

Tensors placed(const Tensors& inputs, const Device& device, DType dtype, Form form = Form::dense) {
  Tensors result;
  for (const Tensor& x : inputs) {
    result.push_back(form == Form::strided ? strided(x.to(dtype), device) : x.to(dtype).to(device));
  }
  return result;
}

Tensor gradient_by(size_t input, const std::function<Tensor(In)>& f, Tensors x) {
  return gradient(
      [&](const Tensor& value) {
        x[input] = value;
        return f(x);
      },
      Tensor(x[input]));
}

/// The value, then the gradient by each input of its product with `weights`.
Tensors value_and_gradients(const Operation& operation, In x, const Tensor& weights) {
  Tensors results = {operation.f(x)};
  for (size_t input = 0; input < x.size(); ++input) {
    results.push_back(gradient_by(
        input, [&](In y) { return sum(operation.f(y) * weights); }, x));
  }
  return results;
}

void check_on(const Device& device, DType dtype, const Operation& operation, Form form) {
  const Tensors inputs = inputs_for(operation, form);
  const Tensors exact = placed(inputs, reference_device(), DType::f64);
  const Tensor weights = randn(operation.f(exact).shape());
  const Tensors expected =
      value_and_gradients(operation, exact, weights.to(reference_device(), DType::f64));

  const Tensors x = placed(inputs, device, dtype, form);
  const Tensor w = weights.to(dtype).to(device);
  // Captured tensors keep their strides inside a plan, where arguments would be made dense.
  const auto all = [&](const Tensor& first) {
    Tensors arguments = x;
    arguments[0] = first;
    return value_and_gradients(operation, arguments, w);
  };
  for (const bool compiled : {false, true}) {
    SCOPED_TRACE(compiled ? "compiled" : "eager");
    const Tensors found = compiled ? compile(all)(x[0]) : all(x[0]);
    for (size_t i = 0; i < found.size(); ++i) {
      EXPECT_EQ(found[i].device(), device);
      EXPECT_EQ(found[i].dtype(), dtype);
      EXPECT_TRUE(is_close(found[i], expected[i], dtype == DType::f64 ? 1e-13 : 1e-5))
          << "result " << i;
    }
  }
}

TEST(Operations, MatchTheReferenceOnEveryDevice) {
  for (const Device& device : devices()) {
    const bool samples = compiles_slowly(device);
    for (const Operation& operation : operations) {
      if (samples && !operation.is_essential) continue;
      for (const Form form : {Form::dense, Form::strided, Form::empty}) {
        SCOPED_TRACE(::testing::Message() << operation.name << " on " << device.name() << ", form "
                                          << static_cast<int>(form));
        check_on(device, DType::f32, operation, form);
      }
      SCOPED_TRACE(::testing::Message() << operation.name << " on " << device.name() << " in f64");
      if (!samples && has_f64(device)) check_on(device, DType::f64, operation, Form::dense);
    }
  }
}

/// Compares each gradient of a scalar function with central differences along a random direction.
void check_differences(const std::function<Tensor(In)>& f, In x) {
  constexpr double step = 1e-6;
  for (size_t input = 0; input < x.size(); ++input) {
    const Tensor direction = randn(x[input].shape(), DType::f64).to(x[input].device());
    const auto at = [&](double distance) {
      Tensors moved = x;
      moved[input] += distance * direction;
      return f(moved);
    };
    EXPECT_TRUE(is_close(sum(gradient_by(input, f, x) * direction),
                         (at(step) - at(-step)) / (2 * step), 1e-6))
        << "input " << input;
  }
}

TEST(Operations, GradientsMatchFiniteDifferences) {
  std::vector<Device> all = devices();
  all.push_back(reference_device());
  for (const Device& device : all) {
    // Where it does not run, the test above ties the device's gradients to the reference's.
    if (compiles_slowly(device) || !has_f64(device)) continue;
    for (const Operation& operation : operations) {
      SCOPED_TRACE(::testing::Message() << operation.name << " on " << device.name());
      const Tensors x = placed(inputs_for(operation, Form::dense), device, DType::f64);
      const auto value = [&](In y) { return sum(sin(operation.f(y))); };
      check_differences(value, x);
      if (!Internals::backend(device).is_host()) continue;
      SCOPED_TRACE("second derivatives");
      check_differences(
          [&](In y) {
            return sum(square(gradient_by(0, value, y))) +
                   sum(square(gradient_by(y.size() - 1, value, y)));
          },
          x);
    }
  }
}

}  // namespace
}  // namespace ferry::testing
