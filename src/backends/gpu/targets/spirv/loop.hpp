#pragma once

#include "backends/gpu/targets/spirv/parameters.hpp"

namespace ferry::core::gpu::spirv {

/// A counting loop. Its body is what is added between making it and ending it.
class Loop {
 public:
  /// `range` is the start, the end and the step. `is_limited` is as SpirvDialect has it.
  Loop(Module& module, Type type, Words range, bool is_limited, bool stays_rolled);

  Id counter() const { return counter_; }
  void end(const Parameters& parameters);

 private:
  Module& module_;
  Id type_;
  Words range_;
  bool is_limited_;
  Id header_ = module_.new_id(), next_ = module_.new_id(), merge_ = module_.new_id();
  Id variable_ = module_.local_variable(type_), counter_ = 0;
};

}  // namespace ferry::core::gpu::spirv
