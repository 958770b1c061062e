#include "gpu/kernels/candidates.hpp"

#include <algorithm>
#include <set>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "gpu/kernels/plain_tiles.hpp"
#include "gpu/kernels/streaming.hpp"

namespace ferry::core::gpu {
namespace {

constexpr PlainShape plain_shapes[] = {
    {{128, 128, 8}, 8, 8}, {{128, 64, 16}, 8, 8}, {{64, 64, 16}, 8, 4},
    {{128, 32, 16}, 8, 4}, {{32, 32, 16}, 4, 4},
};

using AddKernels = std::function<void(Assembly&, const Problem&)>;
using AddProduct = std::function<void(Assembly&, const Product&)>;

Candidate candidate(GpuBackend& device, const std::string& name, AddKernels add) {
  const auto prepare = [&device, add = std::move(add)](const Problem& problem,
                                                       const Demands& demands) -> Prepared {
    Assembly assembly(device, problem, demands);
    add(assembly, problem);
    return assembly.finish();
  };
  return {"ferry:" + name, prepare, true};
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

AddKernels for_each_product(AddProduct add) {
  return [add = std::move(add)](Assembly& assembly, const Problem& problem) {
    for (const Product& product : products_of(problem)) {
      if (product.size(Role::depth) > 0) {
        add(assembly, product);
      } else {
        add_direct_product(assembly, product, false);
      }
    }
  };
}

/// Rough times in a multiprocessor's cycles, good only for putting candidates in order.
class Estimates {
 public:
  Estimates(const GpuTraits& traits, const Product& product) : traits_(traits), product_(product) {}

  /// Enough to give each multiprocessor a few blocks, while each still has a few steps.
  int64_t splits_for(const Tile& tile, int threads) const {
    const Tiling whole(product_, tile, 1);
    const int64_t wanted_blocks = traits_.multiprocessors * int64_t{512} / threads;
    return std::max<int64_t>(1,
                             std::min(wanted_blocks / whole.blocks(), whole.steps_per_split / 4));
  }

  double plain(const PlainShape& shape, int64_t splits) const {
    const Tiling tiling(product_, shape.tile, splits);
    const int64_t blocks = ceil_div(tiling.blocks(), traits_.multiprocessors);
    const double warps = std::max(6.0, static_cast<double>(blocks) * shape.threads() / 32);
    const int own = shape.thread_rows * shape.thread_columns;
    const double per_depth = own + 2.0 * (shape.thread_rows + shape.thread_columns);
    const double per_warp =
        per_depth * static_cast<double>(tiling.steps_per_split * shape.tile.depth) + 8 * own;
    return per_warp * warps / 4 +
           (tiling.splits > 1 ? launch + results() * tiling.splits / traffic() : 0);
  }

  double direct() const {
    const double products = results() * static_cast<double>(product_.size(Role::depth));
    return 5 * products / (128.0 * traits_.multiprocessors);
  }

 private:
  static constexpr double launch = 4000;

  double results() const {
    return static_cast<double>(product_.size(Role::batch) * product_.size(Role::row) *
                               product_.size(Role::column));
  }
  /// Partial sums written and read again, in each cycle.
  double traffic() const { return 2.0 * traits_.multiprocessors; }

  const GpuTraits& traits_;
  const Product& product_;
};

std::string tile_name(const char* kind, const Tile& tile, bool splits) {
  return fmt::format("{}-{}x{}x{}{}", kind, tile.rows, tile.columns, tile.depth,
                     splits ? "-split" : "");
}

std::vector<Candidate> product_candidates(GpuBackend& device, const Problem& problem) {
  const std::vector<Product> products = products_of(problem);
  const auto shallower = [](const Product& a, const Product& b) {
    return a.size(Role::depth) < b.size(Role::depth);
  };
  const Product& deepest = *std::max_element(products.begin(), products.end(), shallower);
  const Estimates estimates(device.traits(), deepest);

  std::vector<std::pair<double, Candidate>> ranked;
  const auto offer = [&](double estimate, const std::string& name, const AddProduct& add) {
    ranked.emplace_back(estimate, candidate(device, name, for_each_product(add)));
  };
  offer(estimates.direct(), "direct-split", [](Assembly& assembly, const Product& product) {
    add_direct_product(assembly, product, true);
  });
  for (const PlainShape& shape : plain_shapes) {
    if (deepest.size(Role::depth) == 0) break;
    const int64_t most_splits = estimates.splits_for(shape.tile, shape.threads());
    for (const int64_t splits : std::set<int64_t>{1, most_splits}) {
      offer(estimates.plain(shape, splits), tile_name("plain", shape.tile, splits > 1),
            [=](Assembly& assembly, const Product& product) {
              add_plain_tiles(assembly, product, shape, splits);
            });
    }
  }
  std::stable_sort(ranked.begin(), ranked.end(),
                   [](const auto& a, const auto& b) { return a.first < b.first; });
  offer(0, "direct", [](Assembly& assembly, const Product& product) {
    add_direct_product(assembly, product, false);
  });

  // Past the first few, a candidate is not worth the time to compile it.
  const size_t kept = device.traits().is_really_cpu ? 2 : 6;
  std::vector<Candidate> result;
  for (size_t i = 0; i < ranked.size(); ++i) {
    if (i < kept || i + 1 == ranked.size()) result.push_back(std::move(ranked[i].second));
  }
  return result;
}

}  // namespace

std::vector<Candidate> candidates(GpuBackend& device, const Problem& problem) {
  if (std::holds_alternative<Elementwise>(problem.anchor))
    return {candidate(device, "elementwise", add_elementwise)};
  if (std::holds_alternative<Fold>(problem.anchor)) return {candidate(device, "fold", add_fold)};
  if (!std::holds_alternative<Reduction>(problem.anchor))
    return product_candidates(device, problem);
  const auto reduction = [&](const char* name, bool may_split) {
    return candidate(device, name, [may_split](Assembly& assembly, const Problem& given) {
      add_reduction(assembly, given, may_split);
    });
  };
  return {reduction("reduction-split", true), reduction("reduction", false)};
}

}  // namespace ferry::core::gpu
