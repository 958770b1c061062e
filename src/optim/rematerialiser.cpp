#include "optim/rematerialiser.hpp"

#include "tensor/jit/trace.hpp"

namespace ferry {

Rematerialiser::Rematerialiser() {
  if (Trace* trace = Trace::current()) first_node_ = trace->recorder().size();
}

Tensor Rematerialiser::copy_of(const Tensor& x) {
  Trace* trace = Trace::current();
  if (!Internals::data(x).is_traced() || trace == nullptr) return x;
  return trace->placeholder(copy_of_node(trace->recorder(), trace->node_of(x)));
}

int Rematerialiser::copy_of_node(Recorder& recorder, int number) {
  if (const int known = copies_.find(number + 1); known >= 0) return known;
  int copy = 0;
  // A plan merges equal operations, unless their inputs are aliases.
  if (recorder.node(number).as<core::Map>() == nullptr || number < first_node_) {
    copy = recorder.add_alias(number);
  } else {
    std::vector<int> inputs = recorder.node(number).inputs;
    for (int& input : inputs) {
      // What is broadcast is small, and cheaper to keep.
      if (recorder.node(input).result.shape() == recorder.node(number).result.shape())
        input = copy_of_node(recorder, input);
    }
    copy = recorder.add(recorder.primitive(number), inputs);
  }
  copies_.assign(number + 1, copy);
  return copy;
}

}  // namespace ferry
