// Each layer's and operation's values and gradients, against those that fixtures/make_layers.py
// recorded under the same name.

#include <algorithm>
#include <filesystem>

#include "io/weights/safetensors.hpp"
#include "support/comparing.hpp"

namespace ferry::testing {
namespace {

struct Model : detail::AnyPart {
  template <class M>
  explicit Model(const M& model) : AnyPart(std::in_place, model) {}
};

struct Row {
  std::string name;
  Model model;
  std::function<Tensor(const Model&, const Tensors&)> call;
  OpenCl opencl = OpenCl::skip;
};

using X = const Tensors&;

Row layer(const char* name, const AnyLayer& layer, OpenCl opencl = OpenCl::skip) {
  return {name, Model(layer), [](const Model& m, X x) { return m.as<AnyLayer>()(x[0]); }, opencl};
}

/// `call` takes the layer and the inputs.
template <class M, class F>
Row layer_with(const char* name, const M& layer, F call) {
  return {name, Model(layer), [call](const Model& m, X x) { return call(m.as<M>(), x); }};
}

Row function(const char* name, Tensor (*f)(X)) {
  return {name, Model(0), [f](const Model&, X x) { return f(x); }};
}

struct OwnCell {
  Dense dense = Dense(3, 2);
  FERRY_LAYER(dense)

  Tensor initial_states() const { return zeros_like(dense.bias); }
  std::pair<Tensor, Tensor> operator()(const Tensor& x, const Tensor& h) const {
    const Tensor next = tanh(dense(x) + h);
    return {next, next};
  }
};

std::vector<Row> rows() {
  const auto two = [](const auto& m, X x) { return m(x[0], x[1]); };
  const auto step = [](const auto& m, X x) { return m(x[0], x[1]).y; };
  return {
      layer("Dense", Dense(3, 2, {.activation = tanh})),
      layer_with("Bilinear", Bilinear(3, 2, 4), two),
      layer("Scale", Scale(3)),
      layer("Chain", Chain{Dense(3, 4), relu, Dense(4, 2)}),
      layer("SkipConnection", SkipConnection(Dense(3, 2), Bilinear(2, 3, 2))),
      layer("Parallel", Parallel(Concatenate{1}, {Dense(3, 2), Dense(3, 2)})),
      layer_with("Parallel_inputs", Parallel(std::minus(), {Dense(3, 2), Dense(3, 2)}),
                 [](const auto& m, X x) { return m(x); }),
      layer("Maxout", Maxout([] { return Dense(3, 2); }, 2)),
      layer_with("PairwiseFusion", PairwiseFusion(std::multiplies(), {Dense(3, 2), Dense(2, 2)}),
                 [](const auto& m, X x) { return concatenate(m(x), -1); }),

      layer("Conv",
            Conv({3, 2}, 4, 2, {.stride = {2, 1}, .pad = 1, .dilation = {1, 2}, .groups = 2})),
      layer("CrossCor", CrossCor({4}, 2, 3, {.pad = SamePad{}})),
      layer("Conv_3d", Conv({2, 2, 2}, 1, 2, {.bias = false})),
      layer("DepthwiseConv", DepthwiseConv({2, 2}, 2, 4)),
      layer("ConvTranspose",
            ConvTranspose({3, 3}, 2, 4, {.stride = 2, .pad = 1, .outpad = {1, 0}, .groups = 2}),
            OpenCl::run),
      layer("ConvTranspose_3d", ConvTranspose({2, 2, 2}, 2, 1, {.stride = 2})),

      layer("MaxPool", MaxPool({3, 3}, {.stride = 2, .pad = 1})),
      layer("MeanPool", MeanPool({2, 2}, {.pad = 1})),
      layer("GlobalMaxPool", GlobalMaxPool()),
      layer("GlobalMeanPool", GlobalMeanPool()),
      layer("AdaptiveMaxPool", AdaptiveMaxPool({3, 6})),
      layer("AdaptiveMeanPool", AdaptiveMeanPool({3, 3})),
      layer("AdaptiveMaxPool_even", AdaptiveMaxPool({2})),
      layer("AdaptiveMeanPool_even", AdaptiveMeanPool({2})),
      function("lpnorm_pool",
               [](X x) {
                 return lpnorm_pool(x[0], 3, {2, 2}, {.stride = 1});
               }),
      function("unfold",
               [](X x) {
                 return unfold(x[0], {2, 3}, {.stride = 2, .pad = 1, .dilation = {2, 1}});
               }),
      function("fold",
               [](X x) {
                 return fold(x[0], {3, 3}, {2, 2}, {.stride = {2, 1}, .pad = {1, 0}});
               }),

      layer("Upsample", Upsample({2, 3}), OpenCl::run),
      layer("upsample_nearest", Upsample(Interpolation::nearest, {.size = {3, 7}})),
      layer("upsample_linear",
            Upsample(Interpolation::linear, {.size = {7}, .align_corners = false})),
      layer("upsample_bilinear", Upsample(Interpolation::bilinear, {.size = {5, 2}})),
      layer("upsample_trilinear", Upsample(2, Interpolation::trilinear)),
      layer("PixelShuffle", PixelShuffle(2)),
      function("grid_sample", [](X x) { return grid_sample(x[0], x[1]); }),
      function("grid_sample_border",
               [](X x) {
                 return grid_sample(x[0], x[1], {PaddingMode::border, false});
               }),

      function("pad_zeros", [](X x) { return pad_zeros(x[0], 1); }),
      function("pad_constant",
               [](X x) {
                 return pad_constant(x[0], {1, 2}, 2.5, {0});
               }),
      function("pad_repeat",
               [](X x) {
                 return pad_repeat(x[0], {2, 1, 0, 2});
               }),
      function("pad_reflect",
               [](X x) {
                 return pad_reflect(x[0], {2, 1, 0, 2});
               }),
      function("pad_circular",
               [](X x) {
                 return pad_circular(x[0], {2, 1, 0, 2});
               }),
      function("pad_symmetric", [](X x) { return pad_symmetric(x[0], 2); }),

      layer("BatchNorm", BatchNorm(2)),
      layer("InstanceNorm", InstanceNorm(2)),
      layer("InstanceNorm_tracked", InstanceNorm(2, {.affine = true, .track_stats = true})),
      layer("GroupNorm", GroupNorm(4, 2)),
      layer("LayerNorm", LayerNorm({2, 3})),
      layer("RMSNorm", RMSNorm(4), OpenCl::run),
      layer("WeightNorm", WeightNorm(Dense(3, 2))),
      layer("WeightNorm_Conv", WeightNorm(Conv({2}, 2, 3))),

      layer("Embedding", Embedding(4, 2, {.padding_idx = 1})),
      layer_with("Embedding_one_hot", Embedding(4, 2, {.padding_idx = 1}),
                 [](const auto& m, X x) { return m(one_hot(x[0], 4)); }),
      layer("EmbeddingBag", EmbeddingBag(4, 2)),
      layer_with("EmbeddingBag_offsets", EmbeddingBag(4, 2, {.reduction = Combine::max}), two),

      layer_with("RNNCell", RNNCell(3, 2, {.activation = relu}), step),
      layer_with("LSTMCell", LSTMCell(3, 2),
                 [](const auto& m, X x) {
                   const auto [y, state] = m(x[0], {x[1], x[2]});
                   return concatenate({y, state.c});
                 }),
      layer_with("GRUCell", GRUCell(3, 2, {.bias = false}),
                 [](const auto& m, X x) { return m(x[0]).state; }),
      layer_with("GRUv3Cell", GRUv3Cell(3, 2), step),
      layer("RNN", RNN(3, 2)),
      layer_with("LSTM", LSTM(3, 2),
                 [](const auto& m, X x) {
                   const auto [y, last] = m.return_state(x[0], {x[1], x[2]});
                   return concatenate({y, unsqueeze(last.h, 1), unsqueeze(last.c, 1)}, 1);
                 }),
      layer("GRU", GRU(3, 2)),
      layer("GRUv3", GRUv3(3, 2)),
      layer("Recurrence", Recurrence(OwnCell())),

      function("batched_mul", [](X x) { return batched_mul(x[0], x[1]); }),
      function("dot_product_attention",
               [](X x) {
                 return dot_product_attention(x[0], x[1], x[2], {.bias = x[3], .nheads = 2}).y;
               }),
      layer_with("MultiHeadAttention", MultiHeadAttention(4, {.nheads = 2, .bias = true}),
                 [](const MultiHeadAttention& m, X x) {
                   return m(x[0], {.mask = make_causal_mask(x[0])}).y;
                 }),
      layer_with("MultiHeadAttention_cross",
                 MultiHeadAttention(4, {.nheads = 2, .k_in = 3, .v_in = 2}),
                 [](const auto& m, X x) {
                   const auto [y, weights] = m(x[0], x[1], x[2]);
                   return concatenate({reshape(y, {-1}), reshape(weights, {-1})});
                 }),
      layer_with("MultiHeadAttention_packed", MultiHeadAttention(4, {.nheads = 2, .bias = true}),
                 step),
      layer("TransformerBlock", TransformerBlock(4, {.nheads = 2, .hidden = 6, .causal = true})),
      layer(
          "TransformerBlock_norm_last",
          TransformerBlock(4, {.nheads = 2, .hidden = 6, .activation = relu, .norm_first = false})),
  };
}

/// One row's part of the fixture, without the row's name.
NamedTensors recorded_row(const std::string& row) {
  static const NamedTensors all = read_safetensors(
      std::filesystem::canonical("/proc/self/exe").parent_path() / "fixtures/layers.safetensors");
  NamedTensors own;
  for (const auto& [name, value] : all) {
    if (name.starts_with(row + "/")) own[name.substr(row.size() + 1)] = value;
  }
  return own;
}

void check(const Row& row, const Target& on) {
  const NamedTensors expected = recorded_row(row.name);
  const Model model = to(row.model, on.device);
  const detail::Fields fields(model);
  std::vector<Param> leaves, inputs;
  std::vector<std::string> names = {"y"};
  for (const detail::Field& field : fields.list()) {
    if (field.param == nullptr) continue;
    field.param->set(expected.at(field.path).to(on.device));
    leaves.push_back(*field.param);
    names.push_back("d." + field.path);
  }
  for (std::string name = "x0"; expected.contains(name); ++name[1]) {
    inputs.emplace_back(expected.at(name).to(on.device));
    if (!is_floating(inputs.back().dtype())) continue;
    leaves.push_back(inputs.back());
    names.push_back("d." + name);
  }

  const Tensor weights = cos(arange(expected.at("y").elements())).to(on.device);
  Tensors found = on.prepare([&] {
    Tensors results(1);
    const auto loss = [&] {
      results[0] = row.call(model, Tensors(inputs.begin(), inputs.end()));
      return sum(reshape(results[0], {-1}) * weights);
    };
    const Gradients slopes = with_gradient(loss, leaves).gradients;
    for (const Param& leaf : leaves) results.push_back(slopes[leaf]);
    return results;
  })();
  for (const detail::Field& field : fields.list()) {
    if (field.state == nullptr) continue;
    found.push_back(*field.state);
    names.push_back("after." + field.path);
  }

  for (size_t i = 0; i < names.size(); ++i) {
    EXPECT_TRUE(is_close(found[i], expected.at(names[i]), 2e-5)) << names[i];
  }
  for (const auto& [name, value] : expected) {
    if (name.starts_with("d.")) {
      EXPECT_EQ(std::count(names.begin(), names.end(), name), 1) << name << " is missing";
    }
  }
}

TEST(Layers, HavePyTorchsValuesAndGradients) {
  for (const Row& row : rows()) {
    SCOPED_TRACE(row.name);
    on_every_target([&](const Target& on) { EXPECT_NO_THROW(check(row, on)); }, row.opencl);
  }
}

}  // namespace
}  // namespace ferry::testing
