#include <atomic>
#include <exception>
#include <set>

#include "base/format.hpp"
#include "distributed/averaging.hpp"
#include "distributed/launcher.hpp"
#include "distributed/leader.hpp"
#include "ferry/distributed.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/random.hpp"
#include "ferry/views.hpp"
#include "tensor/data.hpp"
#include "tensor/ops/random.hpp"

namespace ferry {
namespace {

using Kind = core::Exchange::Kind;

std::shared_ptr<Job> join_job() {
  static std::atomic<bool> has_joined = false;
  if (has_joined) {
    throw Error("A process joins its job once. Keep one Ranks for the whole of main.");
  }
  core::Communicator* ranks = join_launched_ranks();
  has_joined = ranks != nullptr;
  if (has_joined) vary_dropout_by_rank(ranks->rank());
  return has_joined ? std::make_shared<Job>(*ranks) : nullptr;
}

void check_root(const char* caller, int root, int count) {
  if (root >= 0 && root < count) return;
  throw Error(fmt::format("{}: expected a root from 0 to {}, found {}.", caller, count - 1, root));
}

/// "calls broadcast with f32 [2, 3]"
std::string intent_of(const std::string& call, const Tensor& x) {
  return fmt::format("calls {} with {} {}", call, x.dtype(), x.shape());
}

/// Alone, a rank's own tensor is the result of any exchange.
Tensor exchanged(Job* job, const Tensor& x, Kind kind, const std::string& intent, int root = 0) {
  if (job == nullptr || x.elements() == 0) return x;
  return reshape(job->exchange({reshape(x, {-1})}, kind, intent, root)[0], x.shape());
}

/// MPI and NCCL may each drop a NaN, so where there is one travels beside the values.
Tensor greatest_or_nan(Job* job, const Tensor& x, const std::string& intent) {
  const Tensor is_nan = isnan(x);
  const Tensor both =
      exchanged(job, stack({where(is_nan, 0, x), is_nan.to(x.dtype())}), Kind::max, intent);
  return where(select(both, 0, 1) > 0, NAN, select(both, 0, 0));
}

/// The narrow dtypes are combined in a wider one, and rounded once.
DType travelling_dtype(DType dtype) {
  if (size_of(dtype) == 8) return dtype;
  return is_floating(dtype) ? DType::f32 : DType::i32;
}

/// Each tied one comes once.
std::vector<std::pair<std::string, const TensorCell*>> cells_of(const detail::Fields& fields) {
  std::vector<std::pair<std::string, const TensorCell*>> cells;
  std::set<const void*> seen;
  for (const detail::Field& field : fields.list()) {
    const TensorCell* cell =
        field.param != nullptr ? static_cast<TensorCell*>(field.param) : field.state;
    if (cell != nullptr && seen.insert(Internals::data(*cell).get()).second) {
      cells.emplace_back(field.path, cell);
    }
  }
  return cells;
}

}  // namespace

Ranks::Ranks() : job_(join_job()) {}

Ranks::~Ranks() {
  if (!job_) return;
  if (std::uncaught_exceptions() > 0) {
    job_->abandon();
    return;
  }
  try {
    job_->leave();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ferry: %s\n", error.what());
    job_->abandon();
  }
}

int Ranks::rank() const { return job_ ? job_->ranks().rank() : 0; }

int Ranks::count() const { return job_ ? job_->ranks().size() : 1; }

int Ranks::local_rank() const { return job_ ? job_->ranks().local_rank() : 0; }

std::string Ranks::transport(const Device& device) const {
  return job_ ? job_->transport(Internals::backend(device)) : "none";
}

Tensor Ranks::allreduce(const Tensor& x, Combine combine) const {
  const bool is_real = is_floating(x.dtype());
  if (combine == Combine::mean && !is_real) {
    throw ShapeError(fmt::format(
        "allreduce: a mean needs a floating dtype, found {}. Convert it with to(DType::f32).",
        x.dtype()));
  }
  Job* job = job_.get();
  const Tensor wide = stop_gradient(x).to(travelling_dtype(x.dtype()));
  Tensor result;
  const auto by = [&](const char* way) { return intent_of(fmt::format("allreduce ({})", way), x); };
  switch (combine) {
    case Combine::sum: result = exchanged(job, wide, Kind::sum, by("sum")); break;
    case Combine::mean: result = exchanged(job, wide, Kind::sum, by("mean")) / count(); break;
    case Combine::max:
      result = is_real ? greatest_or_nan(job, wide, by("max"))
                       : exchanged(job, wide, Kind::max, by("max"));
      break;
    case Combine::min:
      result = is_real ? -greatest_or_nan(job, -wide, by("min"))
                       : exchanged(job, wide, Kind::min, by("min"));
      break;
  }
  return result.to(x.dtype());
}

Tensor Ranks::reduce(const Tensor& x, Combine combine, int root) const {
  check_root("reduce", root, count());
  const Tensor combined = allreduce(x, combine);
  return rank() == root ? combined : stop_gradient(x);
}

Tensor Ranks::broadcast(const Tensor& x, int root) const {
  check_root("broadcast", root, count());
  return exchanged(job_.get(), stop_gradient(x), Kind::broadcast,
                   intent_of(fmt::format("broadcast from rank {}", root), x), root);
}

void Ranks::synchronize_fields(const detail::Fields& fields, int root) const {
  check_root("synchronize", root, count());
  if (!job_) return;
  const auto cells = cells_of(fields);
  std::string outline;
  for (const auto& [path, cell] : cells) {
    const std::string device = cell->device().name();
    outline += fmt::format("{} {} {} {}\n", path, cell->dtype(), cell->shape(),
                           device.substr(0, device.find(':')));
  }
  if (!job_->all_agree_on(outline, "calls synchronize")) {
    throw Error(fmt::format(
        "The ranks' models differ in their parts, shapes, dtypes or kind of device; that of rank "
        "{} has {} parts, on {}. Build the same model on each, and see with `ferry doctor` whether "
        "every machine's GPU works.",
        rank(), cells.size(), cells.empty() ? "no device" : cells[0].second->device().name()));
  }
  for (const auto& [path, cell] : cells) cell->set(broadcast(*cell, root));
}

Optimiser Ranks::averaging(const Optimiser& optimiser) const {
  Optimiser result = optimiser;
  if (!job_) return result;
  synchronize(result);
  OptimiserData::of(result).agree = [job = job_](Proposal& proposal) {
    average_over_ranks(*job, proposal);
  };
  if (count() > 1) OptimiserData::of(result).leader = leader_of(job_);
  return result;
}

DataLoaderOptions Ranks::shard(DataLoaderOptions options) const {
  options.shard = {rank(), count()};
  if (job_ && options.threads == 0) options.threads = job_->cores();
  // Ranks draw different amounts of random numbers, so the process's stream cannot order an epoch.
  if (!options.seed) options.seed = broadcast(rand({}, DType::f64) * 0x1p53).item<int64_t>();
  // Otherwise the ranks would read some samples twice, and others never.
  const std::string batches =
      fmt::format("batch_size {}, partial {} and {}", options.batch_size, options.partial,
                  options.shuffle ? fmt::format("seed {}", *options.seed) : "no shuffle");
  if (job_ && !job_->all_agree_on(batches, "calls shard")) {
    throw Error(fmt::format(
        "shard: the ranks' options differ; rank {} has {}. Give all the ranks the same.", rank(),
        batches));
  }
  return options;
}

}  // namespace ferry
