#include "backends/gpu/targets/spirv/loop.hpp"

namespace ferry::core::gpu::spirv {

Loop::Loop(Module& module, Type type, Words range, bool is_limited, bool stays_rolled)
    : module_(module), type_(module.type(type)), range_(std::move(range)), is_limited_(is_limited) {
  module.add(OpStore, {variable_, range_[0]});
  module.add(OpBranch, {header_});
  module.begin_block(header_);
  counter_ = module.compute(OpLoad, type_, {variable_});
  const Id condition =
      module.compute(OpSLessThan, module.type(Type::boolean), {counter_, range_[1]});
  const Id inside = module.new_id();
  module.add(OpLoopMerge, {merge_, next_, stays_rolled ? LoopControlDontUnrollMask : 0});
  module.add(OpBranchConditional, {condition, inside, merge_});
  module.begin_block(inside);
}

void Loop::end(const Parameters& parameters) {
  module_.add(OpBranch, {next_});
  module_.begin_block(next_);
  module_.add(OpStore, {variable_, module_.compute(OpIAdd, type_, {counter_, range_[2]})});
  module_.add(OpBranch, {header_});
  module_.begin_block(merge_);
  if (!is_limited_) return;
  // A compiler would take the loop's own condition to be false here.
  const Id gap = module_.compute(OpISub, type_, {counter_, range_[1]}),
           zero = module_.constant(OpConstantNull, type_);
  const Id was_cut =
      module_.begin_if(module_.compute(OpSLessThan, module_.type(Type::boolean), {gap, zero}));
  const Id word = module_.pointer_type(StorageClassPhysicalStorageBuffer, module_.type(Type::i32));
  const Id place = module_.compute(OpConvertUToPtr, word, {parameters.load(parameters.last())});
  module_.add(OpStore, {place, module_.word(1), MemoryAccessAlignedMask, sizeof(int32_t)});
  module_.end_if(was_cut);
}

}  // namespace ferry::core::gpu::spirv
