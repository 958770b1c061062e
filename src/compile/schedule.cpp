#include "compile/schedule.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/arithmetic.hpp"
#include "compile/arena_layout.hpp"
#include "compile/dispatch.hpp"

namespace ferry::core {

/// Gives each buffer its place.
class Schedule::Builder {
 public:
  Builder(Schedule& schedule, const Structure& structure, const std::vector<Group>& groups)
      : schedule_(schedule), steps_(schedule.steps_), groups_(groups) {
    int base = 0;
    for (const Structure::Source& source : structure.sources()) at(source.buffer).base = base++;
    for (const int result : structure.results()) at(result).base = base++;
    for (size_t step = 0; step < groups.size(); ++step) {
      Group::for_each_access(groups[step], [&](const Access& access, Group::Use use) {
        Usage& usage = at(access.buffer);
        // A padded buffer is read further than it is written.
        if (usage.base < 0) usage.bytes = std::max(usage.bytes, access.operand.buffer_bytes());
        if (use == Group::Use::write) usage.writer = step;
        usage.last_use = step;
      });
    }
  }

  void add_products(const Backend& device, const Demands& demands) {
    for (size_t step = 0; step < steps_.size(); ++step) {
      const bool is_invariant = step < schedule_.invariant_steps_;
      if (!is_invariant && steps_[step].runnable->prepacked_bytes() == 0) continue;
      Key key;
      key.add(static_cast<const void*>(&device), demands.allow_tf32, demands.deterministic);
      Derivation derivation = is_invariant ? of_results(step, key) : of_prepacking(step, key);
      const int64_t bytes =
          is_invariant ? place_results(step) : steps_[step].runnable->prepacked_bytes();
      if (bytes > 0) {
        derivation.product = static_cast<int>(schedule_.products_.size());
        schedule_.products_.push_back({step, bytes, first_source(derivation)});
      }
      schedule_.derivations_.push_back(std::move(derivation));
    }
  }

  void place_the_rest() {
    ArenaLayout layout;
    const int arena = schedule_.arena();
    for (size_t number = 0; number < steps_.size(); ++number) {
      Step& step = steps_[number];
      Group::for_each_access(groups_[number], [&](const Access& access, Group::Use use) {
        Usage& usage = at(access.buffer);
        if (use != Group::Use::write) return;
        if (usage.base < 0) {
          usage.base = arena;
          usage.offset = layout.take(usage.bytes);
        } else if (usage.base < schedule_.sources_) {
          step.overwritten.emplace_back(usage.base, access.operand.buffer_bytes());
        }
      });
      step.workspace_offset = layout.take(step.runnable->workspace_bytes());
      layout.give_back(step.workspace_offset, step.runnable->workspace_bytes());
      for (const auto& [buffer, offset] : groups_[number].bindings()) {
        Usage& usage = at(buffer);
        step.places.push_back({usage.base, usage.offset + offset});
        if (usage.base == arena && usage.last_use == number)
          layout.give_back(usage.offset, std::exchange(usage.bytes, 0));
      }
    }
    for (size_t product = 0; product < schedule_.products_.size(); ++product) {
      const size_t step = schedule_.products_[product].step;
      if (step >= schedule_.invariant_steps_)
        steps_[step].places.push_back({schedule_.first_product() + static_cast<int>(product), 0});
    }
    schedule_.arena_bytes_ = layout.total_bytes();
  }

 private:
  struct Usage {
    int base = -1;
    int64_t offset = 0, bytes = 0;
    size_t writer = 0, last_use = 0;
  };

  Usage& at(int buffer) {
    if (buffer >= std::ssize(usages_)) usages_.resize(2 * buffer + 1);
    return usages_[buffer];
  }

  bool is_source(const Usage& usage) const {
    return usage.base >= 0 && usage.base < schedule_.sources_;
  }

  void note_input(Derivation& derivation, Key& key, const Access& access) {
    const Usage& usage = at(access.buffer);
    key.add(is_source(usage), access.operand);
    if (is_source(usage)) return derivation.sources.push_back(usage.base);
    const std::vector<Access> writes = groups_[usage.writer].all_writes();
    key.add(std::ranges::find(writes, access.buffer, &Access::buffer) - writes.begin());
    derivation.earlier.push_back(static_cast<int>(usage.writer));
  }

  Derivation of_results(size_t step, Key& key) {
    Derivation derivation{step};
    key.add(*steps_[step].problems);
    Group::for_each_access(groups_[step], [&](const Access& access, Group::Use use) {
      const Usage& usage = at(access.buffer);
      if (use == Group::Use::write) {
        key.add(usage.bytes);
      } else if (is_source(usage) || usage.writer != step) {
        note_input(derivation, key, access);
      }
    });
    derivation.seed = std::hash<std::string>()(key.bytes());
    return derivation;
  }

  Derivation of_prepacking(size_t step, Key& key) {
    Derivation derivation{step};
    for (const Formula& prologue : groups_[step].prologues) {
      key.add(prologue.is_invariant);
      if (!prologue.is_invariant) continue;
      for (const Access& read : prologue.reads) note_input(derivation, key, read);
    }
    derivation.seed =
        std::hash<std::string>()(key.bytes() + steps_[step].runnable->prepacked_key());
    return derivation;
  }

  /// Gives the bytes of its product; none if only other loop-invariant steps read its results.
  int64_t place_results(size_t step) {
    const std::vector<Access> writes = groups_[step].all_writes();
    const auto outlasts = [&](const Access& write) {
      return at(write.buffer).last_use >= schedule_.invariant_steps_;
    };
    if (std::ranges::none_of(writes, outlasts)) return 0;
    int64_t bytes = 0;
    for (const Access& write : writes) {
      Usage& usage = at(write.buffer);
      usage.base = schedule_.first_product() + static_cast<int>(schedule_.products_.size());
      usage.offset = bytes;
      bytes += round_up(usage.bytes, ArenaLayout::alignment);
    }
    return bytes;
  }

  int first_source(const Derivation& derivation) const {
    const Derivation* at = &derivation;
    while (at->sources.empty() && !at->earlier.empty())
      at = &schedule_.derivations_[at->earlier[0]];
    return at->sources.empty() ? -1 : at->sources[0];
  }

  Schedule& schedule_;
  std::vector<Step>& steps_;
  const std::vector<Group>& groups_;
  std::vector<Usage> usages_;
};

Schedule::Schedule(Backend& device, const Structure& structure, const std::vector<Group>& groups,
                   const Demands& demands)
    : sources_(static_cast<int>(structure.sources().size())),
      results_(static_cast<int>(structure.results().size())) {
  // Equal steps share their problems and their runnable.
  std::unordered_map<std::string, size_t> known;
  std::vector<std::vector<Problem>> distinct;
  std::vector<size_t> kinds;
  for (const Group& group : groups) {
    std::vector<Problem> problems = group.problems();
    const auto [kind, is_new] = known.try_emplace(Key().add(problems).bytes(), distinct.size());
    if (is_new) distinct.push_back(std::move(problems));
    kinds.push_back(kind->second);
  }
  const std::vector<RunnablePtr> runnables = prepare_all(device, distinct, demands);
  const auto all = std::make_shared<const decltype(distinct)>(std::move(distinct));
  steps_.reserve(groups.size());
  for (const Group& group : groups) {
    const size_t kind = kinds[steps_.size()];
    steps_.push_back(
        {.problems = {all, &(*all)[kind]}, .runnable = runnables[kind], .node = group.node});
    if (group.is_invariant) ++invariant_steps_;
  }
  Builder builder(*this, structure, groups);
  builder.add_products(device, demands);
  builder.place_the_rest();
}

std::vector<uint64_t> Schedule::digests(std::span<const uint64_t> of_sources) const {
  std::vector<uint64_t> all, of_products;
  all.reserve(derivations_.size());
  of_products.reserve(products_.size());
  for (const Derivation& derivation : derivations_) {
    uint64_t digest = derivation.seed;
    for (const int source : derivation.sources) digest = mix_bits(digest + of_sources[source]);
    for (const int earlier : derivation.earlier) digest = mix_bits(digest + all[earlier]);
    all.push_back(digest);
    if (derivation.product >= 0) of_products.push_back(digest);
  }
  return of_products;
}

void Schedule::refresh(const std::vector<bool>& is_stale, std::span<const Buffer> bases) const {
  std::vector<bool> is_needed(derivations_.size());
  for (size_t number = derivations_.size(); number-- > 0;) {
    const Derivation& derivation = derivations_[number];
    if (derivation.product >= 0) is_needed[number] = is_stale[derivation.product];
    if (!is_needed[number]) continue;
    for (const int earlier : derivation.earlier) is_needed[earlier] = true;
  }
  for (size_t number = 0; number < derivations_.size(); ++number) {
    if (!is_needed[number]) continue;
    const Step& step = steps_[derivations_[number].step];
    const auto work = number < invariant_steps_ ? &Runnable::run : &Runnable::refresh;
    (*step.runnable.*work)(buffers_of(step, bases), bases.back() + step.workspace_offset);
  }
}

void Schedule::run(std::span<const Step> steps, std::span<const Buffer> bases) const {
  for (const Step& step : steps)
    step.runnable->run(buffers_of(step, bases), bases.back() + step.workspace_offset);
}

std::vector<Buffer> Schedule::buffers_of(const Step& step, std::span<const Buffer> bases) const {
  std::vector<Buffer> buffers;
  buffers.reserve(step.places.size());
  for (const auto& [base, offset] : step.places) buffers.push_back(bases[base] + offset);
  return buffers;
}

}  // namespace ferry::core
