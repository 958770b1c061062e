#include "kernel.hpp"

#include <algorithm>
#include <atomic>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "base/parallel.hpp"
#include "operation.hpp"
#include "platform/forks.hpp"
#include "platform/limits/memory.hpp"
#include "platform/threads/team.hpp"

namespace ferry::core::onednn {
namespace {

/// oneDNN's code generator does not survive a failed allocation, and reserves tens of megabytes
/// for the first matrix product.
void require_room_for_code() {
  constexpr int64_t bytes = 64 << 20;
  if (!has_address_space(bytes)) throw out_of_host_memory(bytes);
}

/// Equal layouts get one number. oneDNN 3 does not show what is in them.
size_t number_of(const dnnl::memory::desc& layout) {
  static std::mutex mutex;
  static auto& known = *new std::vector<dnnl::memory::desc>;
  const Lock lock(mutex);
  const size_t number = std::find(known.begin(), known.end(), layout) - known.begin();
  if (number == known.size()) known.push_back(layout);
  return number;
}

/// An operation, between reorders for the buffers that it wants in other layouts.
class Plan {
 public:
  /// If `keeps`, the copies of loop-invariant arguments are made by `refresh`, and not in each run.
  Plan(const Problem& problem, const Operation& operation, bool keeps) {
    Call main{dnnl::primitive(operation.descriptor), operation.descriptor.scratchpad_desc()};
    std::vector<Call> after;
    for (int buffer = 0; buffer < 3; ++buffer) {
      const auto& [role, layout, offset] = operation.arguments[buffer];
      const Binding given{layout, buffer, offset};
      const auto wanted = operation.descriptor.query_md(dnnl::query::exec_arg_md, role);
      if (wanted == layout) {
        main.bindings.emplace_back(role, given);
        continue;
      }
      const bool is_kept = keeps && buffer < 2 && problem.prologues[buffer].is_invariant;
      int64_t& end = is_kept ? prepacked_bytes_ : scratchpad_offset_;
      const Binding copy{wanted, is_kept ? in_prepacked_memory : in_workspace, end};
      end += round_up(static_cast<int64_t>(wanted.get_size()), buffer_alignment);
      main.bindings.emplace_back(role, copy);
      if (is_kept) prepacked_key_ += fmt::format("oneDNN {} {} ", buffer, number_of(wanted));
      if (buffer < 2) {
        (is_kept ? refreshing_calls_ : calls_).push_back(reorder(given, copy));
      } else {
        after.push_back(reorder(copy, given));
      }
    }
    calls_.push_back(main);
    calls_.insert(calls_.end(), after.begin(), after.end());
  }

  int64_t workspace_bytes() const {
    size_t most = 0;
    for (const auto* calls : {&calls_, &refreshing_calls_}) {
      for (const Call& call : *calls) most = std::max(most, call.scratchpad.get_size());
    }
    return scratchpad_offset_ + static_cast<int64_t>(most);
  }

  int64_t prepacked_bytes() const { return prepacked_bytes_; }
  const std::string& prepacked_key() const { return prepacked_key_; }

  void run(std::span<const Buffer> buffers, Buffer workspace) const {
    execute(calls_, buffers, workspace);
  }
  void refresh(std::span<const Buffer> buffers, Buffer workspace) const {
    // Made anew, since the team of threads need not be the one that the plan was made for.
    std::vector<Call> calls;
    calls.reserve(refreshing_calls_.size());
    for (const Call& call : refreshing_calls_)
      calls.push_back(reorder(call.bindings[0].second, call.bindings[1].second));
    execute(calls, buffers, workspace);
  }

 private:
  static constexpr int in_workspace = -1, in_prepacked_memory = 3;

  struct Binding {
    dnnl::memory::desc layout;
    int buffer;
    int64_t offset;
  };

  struct Call {
    dnnl::primitive primitive;
    dnnl::memory::desc scratchpad;
    std::vector<std::pair<int, Binding>> bindings;
  };

  /// The stream and the memory objects are its own, so threads share nothing that changes.
  void execute(const std::vector<Call>& calls, std::span<const Buffer> buffers,
               Buffer workspace) const {
    dnnl::stream stream(engine());
    for (const Call& call : calls) {
      std::unordered_map<int, dnnl::memory> arguments;
      for (const auto& [role, binding] : call.bindings) {
        const Buffer base = binding.buffer == in_workspace ? workspace : buffers[binding.buffer];
        arguments[role] = {binding.layout, engine(), (base + binding.offset).address()};
      }
      if (call.scratchpad.get_size() > 0) {
        arguments[DNNL_ARG_SCRATCHPAD] = {call.scratchpad, engine(),
                                          (workspace + scratchpad_offset_).address()};
      }
      call.primitive.execute(stream, arguments);
    }
    stream.wait();
  }

  static Call reorder(const Binding& from, const Binding& to) {
    const dnnl::reorder::primitive_desc descriptor(engine(), from.layout, engine(), to.layout,
                                                   attributes());
    return {dnnl::reorder(descriptor),
            descriptor.scratchpad_desc(),
            {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}};
  }

  std::vector<Call> calls_, refreshing_calls_;
  int64_t scratchpad_offset_ = 0, prepacked_bytes_ = 0;
  std::string prepacked_key_;
};

class Kernel final : public Runnable {
 public:
  Kernel(Problem problem, const Operation& operation, int threads)
      : problem_(std::move(problem)), plan_(problem_, operation, true), threads_(threads) {}

  int64_t workspace_bytes() const override { return plan_.workspace_bytes(); }
  int64_t prepacked_bytes() const override { return plan_.prepacked_bytes(); }
  std::string prepacked_key() const override { return plan_.prepacked_key(); }

  void refresh(std::span<const Buffer> buffers, Buffer workspace) const override {
    on_team([&](int /*threads*/) { plan_.refresh(buffers, workspace); });
  }

  void run(std::span<const Buffer> buffers, Buffer workspace) const override {
    on_team([&](int threads) {
      if (threads == threads_) return plan_.run(buffers, workspace);
      // A primitive splits its work for the team that it was made for, and a loader's thread or a
      // parallel region has another. oneDNN caches primitives, so making one again is cheap.
      const Plan plan(problem_, operation_for(problem_), false);
      const int64_t bytes = plan.workspace_bytes() + buffer_alignment;
      const std::unique_ptr<char[]> memory(claim_memory(bytes) ? new (std::nothrow) char[bytes]
                                                               : nullptr);
      if (memory == nullptr) throw out_of_host_memory(bytes);
      const auto start = reinterpret_cast<intptr_t>(memory.get());
      plan.run(buffers, {memory.get(), round_up(start, buffer_alignment) - start});
    });
  }

 private:
  template <class Work>
  void on_team(const Work& work) const {
    const int threads = thread_count();
    // Some of the code is generated only when it is first run.
    if (!has_run_) require_room_for_code();
    try {
      with_team(threads, [&] { work(threads); });
      has_run_ = true;
    } catch (const dnnl::error& error) {
      if (error.status == dnnl_out_of_memory) throw out_of_host_memory();
      throw DeviceError(
          fmt::format("oneDNN failed on {}: {}. Set FERRY_DISABLE=onednn to go without.",
                      describe(problem_), error.what()));
    }
  }

  Problem problem_;
  Plan plan_;
  int threads_;
  mutable std::atomic<bool> has_run_ = false;
};

Prepared prepare_for_team(const Problem& problem, int threads) {
  const Operation operation = operation_for(problem);
  const std::string_view name = operation.descriptor.impl_info_str();
  if (name.find("ref") != std::string_view::npos) {
    return Refusal{fmt::format("it has only its slow implementation {}", name)};
  }
  return std::make_shared<Kernel>(problem, operation, threads);
}

}  // namespace

Prepared prepare_kernel(const Problem& problem) {
  const int threads = thread_count();
  try {
    require_room_for_code();
    Prepared prepared;
    with_team(threads, [&] { prepared = prepare_for_team(problem, threads); });
    return prepared;
  } catch (const dnnl::error& error) {
    return Refusal{error.what()};
  } catch (const Error& error) {
    return Refusal{error.what()};
  }
}

}  // namespace ferry::core::onednn
