#include "gpu/kernels/candidates.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "gpu/kernels/lines.hpp"
#include "gpu/kernels/product_methods.hpp"
#include "gpu/kernels/streaming.hpp"
#include "gpu/kernels/widening.hpp"

namespace ferry::core::gpu {
namespace {

using AddKernels = std::function<void(Assembly&, const Problem&)>;

Candidate candidate(GpuBackend& device, const std::string& name, const AddKernels& add) {
  const auto prepare = [&device, add](const Problem& problem, const Demands& demands) -> Prepared {
    Assembly assembly(device, problem, demands);
    add(assembly, problem);
    return assembly.finish();
  };
  return {"ferry:" + name, prepare, true};
}

/// The candidate, refusing the demands that its method does not suit.
Candidate restricted(Candidate candidate, const ProductMethod& method) {
  candidate.prepare = [prepare = candidate.prepare, method](const Problem& problem,
                                                            const Demands& demands) -> Prepared {
    if (method.rounds_to_tf32 && !demands.allow_tf32)
      return Refusal{"it needs TF32, which is not allowed"};
    if (!method.is_versatile && !demands.recurs)
      return Refusal{"it needs the problem to recur, to be worth compiling"};
    return prepare(problem, demands);
  };
  return candidate;
}

/// With the columns along the result's memory, so that a thread's results are written together.
std::vector<Product> products_of(const Problem& problem) {
  std::vector<Product> products;
  for (const Contraction& contraction : contractions_of(problem)) {
    Product& product = products.emplace_back(problem, contraction);
    const auto pace = [&](Role role) { return product.store.pace(product.loops_of(role).back()); };
    if (pace(Role::row) < pace(Role::column) && product.size(Role::column) > 1) product.transpose();
  }
  return products;
}

AddKernels for_each_product(const ProductMethod& method) {
  return [method](Assembly& assembly, const Problem& problem) {
    const std::vector<Product> products = products_of(problem);
    // A large stride makes hundreds, which can share a few kernels.
    if (products.size() > 8) assembly.stop_specialising();
    for (const Product& product : products) {
      if (product.size(Role::depth) > 0) {
        method.add(assembly, product);
      } else {
        add_direct_product(assembly, product, false);
      }
    }
  };
}

AddKernels with_widening(const ProductMethod& method) {
  return [method](Assembly& assembly, const Problem& problem) {
    const Widening widening = *Widening::of(problem);
    method.add(assembly, widening.add_copies(assembly));
  };
}

std::vector<Candidate> product_candidates(GpuBackend& device, const Problem& problem,
                                          size_t most_methods) {
  struct Offer {
    ProductMethod method;
    bool widens;
  };
  std::vector<Offer> offers;
  const std::vector<Product> products = products_of(problem);
  const auto shallower = [](const Product& a, const Product& b) {
    return a.size(Role::depth) < b.size(Role::depth);
  };
  const Product& deepest = *std::max_element(products.begin(), products.end(), shallower);
  for (ProductMethod& method : product_methods(device.traits(), deepest)) {
    offers.push_back({std::move(method), false});
  }
  if (const std::optional<Widening> widening = Widening::of(problem)) {
    for (ProductMethod& method : product_methods(device.traits(), widening->product())) {
      if (method.name.starts_with("direct")) continue;
      method.name += "-widened";
      method.estimate += copy_estimate(device.traits(), widening->copied_bytes());
      offers.push_back({std::move(method), true});
    }
  }
  std::stable_sort(offers.begin(), offers.end(), [](const Offer& a, const Offer& b) {
    return a.method.estimate < b.method.estimate;
  });

  std::vector<Candidate> result;
  // The list cannot know whether TF32 will be allowed, so it has the best methods of both kinds.
  size_t offered[2] = {};
  bool has_versatile[2] = {};
  const size_t most = device.traits().is_really_cpu ? 1 : most_methods;
  for (const auto& [method, widens] : offers) {
    const bool is_emulated = std::isinf(method.estimate);
    const bool is_first_versatile =
        method.is_versatile && !std::exchange(has_versatile[method.rounds_to_tf32], true);
    if (offered[method.rounds_to_tf32]++ >= most && !is_emulated && !is_first_versatile) continue;
    const AddKernels add = widens ? with_widening(method) : for_each_product(method);
    result.push_back(restricted(candidate(device, method.name, add), method));
  }
  const auto direct = [](Assembly& assembly, const Product& product) {
    add_direct_product(assembly, product, false);
  };
  result.push_back(candidate(device, "direct", for_each_product({.add = direct})));
  return result;
}

}  // namespace

std::vector<Candidate> candidates(GpuBackend& device, const Problem& problem, size_t most_methods) {
  if (std::holds_alternative<Elementwise>(problem.anchor))
    return {candidate(device, "elementwise", add_elementwise)};
  if (std::holds_alternative<Fold>(problem.anchor)) return {candidate(device, "fold", add_fold)};
  if (std::holds_alternative<LineWork>(problem.anchor))
    return {candidate(device, "lines", add_line_work)};
  if (problem.multiplies()) return product_candidates(device, problem, most_methods);
  const auto reduction = [&](const char* name, bool may_split) {
    return candidate(device, name, [may_split](Assembly& assembly, const Problem& given) {
      add_reduction(assembly, given, may_split);
    });
  };
  return {reduction("reduction-split", true), reduction("reduction", false)};
}

}  // namespace ferry::core::gpu
