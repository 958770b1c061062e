#include "backends/gpu/conv/restating.hpp"

#include <numeric>
#include <utility>

#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/codegen/stage_code.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

constexpr int vector_bytes = 16;
/// With more, a tap's channels are a good step of K by themselves.
constexpr int64_t most_channels_in_rows = 8, longest_row = 256;
constexpr int64_t widest_merged_group = 64;

int64_t vector_elements(const Problem& problem) {
  return vector_bytes / size_of(problem.prologues[0].expr.dtype());
}

/// Two vectors are the shortest step of K.
int64_t channels_in_blocks(const Problem& problem) {
  const auto& op = std::get<Convolution>(problem.root);
  return round_up(op.input[1] * op.stride.elements(), 2 * vector_elements(problem));
}

bool suits_blocks(const Convolution& op) {
  for (int axis = 0; axis < op.spatial_rank(); ++axis) {
    if (op.dilation[axis] > 1 || op.stride[axis] > op.weight[axis + 2]) return false;
  }
  return op.direction == Direction::forward && op.stride.elements() > 1 &&
         op.input[1] <= most_channels_in_rows && op.input[1] * op.stride.elements() <= longest_row;
}

int64_t padded_channels(const Problem& problem) {
  const int64_t channels = std::get<Convolution>(problem.root).input[1];
  return round_up(channels, channels <= 4 ? 4 : vector_elements(problem));
}

/// It is each window that has to start a vector, and not each pixel.
int64_t channels_in_rows(const Problem& problem) {
  const auto& op = std::get<Convolution>(problem.root);
  const int64_t vector = vector_elements(problem);
  return round_up(op.input[1], vector / std::gcd(vector, op.stride[op.spatial_rank() - 1]));
}

Layout channels_last(const Shape& shape) {
  return dense_layout(shape, channels_last_order(shape.rank()));
}

Shape in_memory(const Shape& shape) { return picked(shape, channels_last_order(shape.rank())); }

void move_channels_second(Values& indices) {
  std::rotate(indices.begin() + 1, indices.end() - 1, indices.end());
}

}  // namespace

std::vector<Restating> Restating::all_for(const Problem& problem) {
  const auto* op = std::get_if<Convolution>(&problem.root);
  if (op == nullptr || op->spatial_rank() == 0 || problem.prologues[0].expr.dtype() == DType::f64)
    return {};
  std::vector<Restating> all;
  if (op->groups == 1 && op->direction != Direction::data_gradient) {
    if (padded_channels(problem) != op->input[1]) all.push_back({Kind::padded});
    const int last = op->spatial_rank() - 1;
    const int64_t taps = op->weight[last + 2];
    if (op->input[1] <= most_channels_in_rows && taps > 1 && op->dilation[last] == 1 &&
        taps * channels_in_rows(problem) <= longest_row) {
      all.push_back({Kind::rows});
    }
    if (suits_blocks(*op)) all.push_back({Kind::blocks});
  }
  const int64_t ins = op->weight[1], outs = op->weight[0] / op->groups;
  const bool is_depthwise = ins == 1 && outs == 1;
  if (is_depthwise || std::min(ins, outs) >= 32) return all;
  // The widest that there is, and the widest up to half of that.
  for (int64_t count = widest_merged_group / std::max(ins, outs); count > 1 && all.size() < 2;
       --count) {
    if (op->groups % count != 0 || count * ins % 8 != 0 || count * outs % 8 != 0) continue;
    if (all.empty() || 2 * count <= all.back().groups_in_one) all.push_back({Kind::merged, count});
  }
  return all;
}

std::string Restating::suffix() const {
  if (kind == Kind::merged) return "-merged" + std::to_string(groups_in_one);
  if (kind == Kind::blocks) return "-blocks";
  return kind == Kind::rows ? "-rows" : "-padded";
}

RestatedConvolution::RestatedConvolution(const Problem& problem, const Restating& restating)
    : original_(problem),
      given_(std::get<Convolution>(problem.root)),
      problem_(problem),
      op_(std::get<Convolution>(problem_.root)) {
  if (restating.kind == Restating::Kind::merged) {
    merge_groups(restating.groups_in_one);
  } else if (restating.kind == Restating::Kind::rows) {
    join_rows();
  } else if (restating.kind == Restating::Kind::blocks) {
    join_blocks();
  } else {
    pad_channels();
  }
}

void RestatedConvolution::pad_channels() {
  op_.input[1] = op_.weight[1] = padded_channels(original_);
  const Lookup lookup = [channels = given_.input[1]](Values& indices) {
    move_channels_second(indices);
    return indices[1] < size(channels);
  };
  add_copy(0, in_memory(op_.input), channels_last(op_.input), lookup);
  if (op_.direction == Direction::weight_gradient)
    return postpone_epilogue([](Values&) { return true; });
  add_copy(1, in_memory(op_.weight), channels_last(op_.weight), lookup);
}

/// The copy is an image with its padding, over which the windows of the last axis overlap.
void RestatedConvolution::join_rows() {
  const int last = op_.input.rank() - 1;
  const bool is_forward = op_.direction == Direction::forward;
  const int64_t channels = channels_in_rows(original_), vector = vector_elements(original_);
  // The gradients of taps that do not exist are dropped, so there a row may be whole lines.
  op_.input[1] = op_.weight[1] =
      round_up(given_.weight[last] * channels, is_forward ? 1 : 2 * vector);
  op_.weight[last] = op_.stride[last - 2] = 1;
  op_.input[last] = op_.output[last];
  op_.pad[last - 2] = 0;
  const int64_t stride = given_.stride[last - 2];
  Shape image = op_.input;
  image[1] = channels;
  image[last] = round_up((op_.output[last] - 1) * stride + ceil_div(op_.weight[1], channels),
                         vector / std::gcd(vector, channels));
  Layout windows = {op_.input, channels_last(image).strides};
  windows.strides[1] = 1;
  windows.strides[last] = op_.output[last] > 1 ? stride * channels : 0;

  add_copy(0, in_memory(image), windows, [this, last](Values& indices) {
    move_channels_second(indices);
    indices[last] = indices[last] - size(given_.pad[last - 2]);
    return (indices[1] < given_.input[1]) & is_within(indices[last], size(given_.input[last]));
  });
  if (!is_forward) {
    return postpone_epilogue([=](Values& indices) {
      indices[1] = indices[1] + std::exchange(indices[last], 0) * channels;
      return true;
    });
  }
  Shape weights = op_.weight;
  weights[1] = round_up(weights[1], vector);
  add_copy(1, in_memory(weights), {op_.weight, channels_last(weights).strides},
           [this, last, channels](Values& indices) {
             move_channels_second(indices);
             indices[last] = indices[1] / channels;
             indices[1] = indices[1] % channels;
             return (indices[1] < given_.weight[1]) & (indices[last] < given_.weight[last]);
           });
}

void RestatedConvolution::join_blocks() {
  const int axes = given_.spatial_rank();
  op_.input[1] = op_.weight[1] = channels_in_blocks(original_);
  op_.stride = repeated(axes, 1);
  op_.pad = repeated(axes, 0);
  for (int axis = 2; axis < axes + 2; ++axis) {
    op_.weight[axis] = ceil_div(given_.weight[axis], given_.stride[axis - 2]);
    op_.input[axis] = op_.output[axis] + op_.weight[axis] - 1;
    has_zero_weights_ |= given_.weight[axis] % given_.stride[axis - 2] != 0;
  }
  const auto unfolding = [this, axes](const Shape& shape, const Shape& pad) -> Lookup {
    return [this, axes, shape, pad](Values& indices) {
      move_channels_second(indices);
      Value exists = indices[1] < shape[1] * given_.stride.elements();
      Value place = indices[1] / shape[1];
      indices[1] = indices[1] % shape[1];
      for (int axis = axes - 1; axis >= 0; --axis) {
        Value& index = indices[axis + 2];
        index = index * given_.stride[axis] + place % given_.stride[axis] - size(pad[axis]);
        place = place / given_.stride[axis];
        exists = exists & is_within(index, size(shape[axis + 2]));
      }
      return exists;
    };
  };
  add_copy(0, in_memory(op_.input), channels_last(op_.input), unfolding(given_.input, given_.pad));
  add_copy(1, in_memory(op_.weight), channels_last(op_.weight), unfolding(given_.weight, op_.pad));
}

void RestatedConvolution::merge_groups(int64_t count) {
  const int64_t ins = op_.weight[1], outs = op_.weight[0] / op_.groups;
  op_.groups /= count;
  op_.weight[1] *= count;
  const auto first_input = [=](Value output) { return output / outs % count * ins; };
  if (op_.direction == Direction::weight_gradient) {
    return postpone_epilogue([=](Values& indices) {
      indices[1] = indices[1] + first_input(indices[0]);
      return true;
    });
  }
  has_zero_weights_ = true;
  add_copy(1, in_memory(op_.weight), channels_last(op_.weight), [=](Values& indices) {
    move_channels_second(indices);
    indices[1] = indices[1] - first_input(indices[0]);
    return is_within(indices[1], ins);
  });
}

void RestatedConvolution::add_copy(size_t stage, const Shape& in_memory, const Layout& as_read,
                                   Lookup lookup) {
  problem_.prologues[stage] = plain_stage({original_.prologues[stage].expr.dtype(), as_read});
  copies_.push_back({stage, in_memory, std::move(lookup)});
}

void RestatedConvolution::postpone_epilogue(Lookup lookup) {
  find_result_ = std::move(lookup);
  problem_.epilogue = {op_.weight, {}, leaf_expr(ScalarOp::root, DType::f32)};
  problem_.outputs = {{DType::f32, channels_last(op_.weight)}};
  problem_.side.reset();
}

int64_t RestatedConvolution::copied_bytes() const {
  int64_t elements = 0;
  for (const Copy& copy : copies_) elements += copy.shape.elements();
  return elements * size_of(problem_.prologues[0].expr.dtype());
}

std::vector<Gemm> RestatedConvolution::gemms_in(const std::array<int, 3>& buffers) const {
  const auto first_buffer = [&](size_t stage) {
    return buffers[stage] >= 0 ? buffers[stage] : original_.first_buffer(stage);
  };
  std::vector<Gemm> gemms;
  for (const Contraction& contraction : contractions_of(problem_)) {
    Gemm& gemm = gemms.emplace_back(problem_, contraction);
    gemm.left.first_buffer = first_buffer(contraction.left_stage);
    gemm.right.first_buffer = first_buffer(contraction.right_stage);
    gemm.epilogue.first_buffer = first_buffer(2);
  }
  if (!has_zero_weights_) return gemms;
  const std::vector<Contraction> original = contractions_of(original_);
  for (size_t phase = 0; phase < gemms.size(); ++phase)
    gemms[phase].exact = std::make_shared<Gemm>(original_, original[phase]);
  return gemms;
}

void RestatedConvolution::add_kernels(
    Assembly& assembly, const std::function<void(const std::vector<Gemm>&)>& add_gemms) const {
  std::array buffers = {-1, -1, -1};
  // The small one first, so that the large one is still in L2 afterwards.
  for (auto copy = copies_.rbegin(); copy != copies_.rend(); ++copy) {
    const Mapping source = prologue_mapping(original_, copy->stage);
    const DType dtype = source.expr->dtype();
    const Region filled = assembly.scratch(copy->shape.elements() * size_of(dtype));
    buffers[copy->stage] = filled.buffer;
    const int rank = copy->shape.rank();
    const int64_t run = copy->shape[rank - 2] * copy->shape[rank - 1];
    const auto width = static_cast<int>(
        std::gcd(assembly.specialises() ? run : copy->shape[rank - 1], vector_elements(original_)));
    assembly.add_kernel_over("add_zeros", copy->shape.elements() / width, [&](Value item) {
      const StageCode code(source, {});
      std::vector<int64_t> outer(copy->shape.begin(), copy->shape.end() - 1);
      outer.back() = run / width;
      const Values place = unravel(item, sizes(outer));
      const int64_t inner = copy->shape[rank - 1];
      Values values;
      for (int lane = 0; lane < width; ++lane) {
        const Value along = place.back() * width + lane;
        Values indices = place;
        indices.back() =
            width % inner == 0 ? place.back() * (width / inner) + lane / inner : along / inner;
        indices.push_back(width % inner == 0 ? Value(lane % inner) : along % inner);
        const Value exists = copy->lookup(indices);
        values.push_back(code.evaluate_or_zero(code.at(indices), exists)[0]);
      }
      store_elements(filled, item * width, dtype, values, true);
    });
  }
  if (find_result_) buffers[2] = assembly.scratch(problem_.outputs[0].buffer_bytes()).buffer;
  add_gemms(gemms_in(buffers));
  if (find_result_) add_epilogue(assembly, {buffers[2]});
}

void RestatedConvolution::add_epilogue(Assembly& assembly, const Region& results) const {
  const Mapping epilogue = epilogue_mapping(original_);
  const Shape ordered = in_memory(given_.weight);
  assembly.add_kernel_over("drop_zeros", ordered.elements(), [&](Value item) {
    const StageCode code(epilogue, {});
    Values indices = unravel(item, sizes({ordered.begin(), ordered.end()}));
    move_channels_second(indices);
    const Position position = code.at(indices);
    find_result_(indices);
    Value address;
    for (int axis = 0; axis < ordered.rank(); ++axis)
      address = address + indices[axis] * size(problem_.outputs[0].layout.strides[axis]);
    code.write(position, true, {load_elements(results, address, DType::f32, 1, true)});
  });
}

}  // namespace ferry::core::gpu
