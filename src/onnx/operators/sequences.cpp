// Lists of tensors, in which exporters gather what a loop makes.

#include "onnx/lowering.hpp"

namespace ferry::onnx {
namespace {

/// `spare` is 1 if the place after the last will do.
size_t place_in(const Call& call, size_t input, int64_t spare) {
  const int64_t count = std::ssize(call.sequence(0).elements());
  const int64_t place = call.has(input) ? call.integer(input) : count + spare - 1;
  expect(place >= -count && place < count + spare, "a position in a sequence of {}, found {}",
         count, place);
  return place < 0 ? place + count : place;
}

Lowering prepare_empty(Attributes& attributes) {
  attributes.ignore("dtype");
  return [](const Call& /*call*/) { return Sequence(); };
}

Results construct(const Call& call) {
  std::vector<Tensor> elements;
  for (size_t i = 0; i < call.size(); ++i) elements.push_back(call.exactly(i));
  return Sequence(elements);
}

Results insert(const Call& call) {
  const Sequence& sequence = call.sequence(0);
  const size_t place = place_in(call, 2, 1);
  if (place == sequence.elements().size()) return sequence.followed_by(call.exactly(1));
  std::vector<Tensor> elements = sequence.copy();
  elements.insert(elements.begin() + static_cast<ptrdiff_t>(place), call.exactly(1));
  return Sequence(elements);
}

Results erase(const Call& call) {
  std::vector<Tensor> elements = call.sequence(0).copy();
  elements.erase(elements.begin() + static_cast<ptrdiff_t>(place_in(call, 1, 0)));
  return Sequence(elements);
}

Results element(const Call& call) { return call.sequence(0).elements()[place_in(call, 1, 0)]; }

Results length(const Call& call) {
  return Tensor({static_cast<int64_t>(call.sequence(0).elements().size())}, {});
}

Lowering prepare_split(Attributes& attributes) {
  const bool keeps_axis = attributes.flag("keepdims", true);
  return [=, given = attributes.integer("axis", 0)](const Call& call) {
    constexpr int64_t most_parts = 1 << 20;
    const Tensor x = call[0];
    const int axis = axis_of(x, given);
    if (call.has(1) && call.shape(1).rank() > 0) return Sequence(split(x, call.integers(1), axis));
    const int64_t each = call.has(1) ? call.integer(1) : 1;
    expect(each > 0 && x.size(axis) / each <= most_parts,
           "at most {} parts of an axis of size {}, found parts of size {}", most_parts,
           x.size(axis), each);
    // By the specification a given size overrides keepdims, but PyTorch writes unbind with both.
    if (each == 1 && !keeps_axis) return Sequence(unstack(x, axis));
    Integers sizes(x.size(axis) / each, each);
    if (x.size(axis) % each > 0) sizes.push_back(x.size(axis) % each);
    return Sequence(split(x, sizes, axis));
  };
}

Lowering prepare_concat(Attributes& attributes) {
  attributes.require("axis");
  const bool stacks = attributes.flag("new_axis");
  return [=, given = attributes.integer("axis", 0)](const Call& call) {
    const std::vector<Tensor> parts = call.sequence(0).copy();
    expect(!parts.empty(), "a sequence that is not empty");
    const int axis = resolve_axis(given, parts[0].shape(), stacks ? 1 : 0);
    return stacks ? stack(parts, axis) : concatenate(parts, axis);
  };
}

}  // namespace

Operators sequence_operators() {
  return {
      {"ConcatFromSequence", 11, "x", prepare_concat},
      {"SequenceAt", 11, "xh", plain<element>},
      {"SequenceConstruct", 11, "x*", plain<construct>, 1, true},
      {"SequenceEmpty", 11, "", prepare_empty, 1, true},
      {"SequenceErase", 11, "xH", plain<erase>},
      {"SequenceInsert", 11, "xxH", plain<insert>},
      {"SequenceLength", 11, "o", plain<length>},
      {"SplitToSequence", 11, "xH", prepare_split, 1, true},
  };
}

}  // namespace ferry::onnx
