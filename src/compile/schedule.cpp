#include "compile/schedule.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/arithmetic.hpp"
#include "compile/arena_layout.hpp"
#include "compile/arenas.hpp"
#include "compile/dispatch.hpp"
#include "compile/hazards.hpp"
#include "compile/preparing.hpp"

namespace ferry::core {

/// Gives each buffer its place.
class Schedule::Builder {
 public:
  Builder(Schedule& schedule, const Structure& structure, const std::vector<Group>& groups,
          bool has_slots)
      : schedule_(schedule), steps_(schedule.steps_), groups_(groups) {
    int base = 0;
    const auto add = [&](int buffer, bool has_slot, std::vector<Slotted>& slotted) {
      if (has_slot) slotted.push_back({buffer, base});
      at(buffer).base = has_slot ? -1 : base;
      ++base;
    };
    for (const Structure::Source& source : structure.sources())
      add(source.buffer, has_slots && source.kind == SourceKind::argument, arguments_);
    for (const int result : structure.results()) add(result, has_slots, results_);
    for (size_t step = 0; step < groups.size(); ++step) {
      Group::for_each_access(groups[step], [&](const Access& access, Group::Use use) {
        Usage& usage = at(access.buffer);
        // A padded buffer is read further than it is written.
        if (usage.base < 0) usage.bytes = std::max(usage.bytes, access.operand.buffer_bytes());
        if (use == Group::Use::write) usage.writer = step;
        usage.last_use = step;
      });
    }
    for (const Slotted& result : results_) at(result.buffer).last_use = groups.size();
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

  void place_the_rest(bool tightly) {
    // Prepacking comes before all the steps, and may use its own step's workspace.
    const bool prepacks = std::ranges::any_of(steps_, [](const Step& step) {
      return step.runnable->prepacked_bytes() > 0 && step.runnable->workspace_bytes() > 0;
    });
    for (const Slotted& argument : arguments_) {
      Usage& usage = at(argument.buffer);
      usage.base = schedule_.arena();
      usage.block = blocks_.size();
      blocks_.push_back({usage.bytes, 0, prepacks ? steps_.size() : usage.last_use});
    }
    std::vector<size_t> workspaces;
    for (size_t step = 0; step < steps_.size(); ++step) {
      for (const Access& write : groups_[step].all_writes()) find_block(step, write);
      workspaces.push_back(blocks_.size());
      blocks_.push_back({steps_[step].runnable->workspace_bytes(), step, step});
    }
    const ArenaLayout layout(blocks_, tightly, schedule_.piece_bytes_);
    for (Usage& usage : usages_) {
      if (usage.base == schedule_.arena()) usage.offset = layout.offset(usage.block);
    }
    for (size_t number = 0; number < steps_.size(); ++number) {
      Step& step = steps_[number];
      step.workspace_offset = layout.offset(workspaces[number]);
      for (const auto& [buffer, offset] : groups_[number].bindings())
        step.places.push_back({at(buffer).base, at(buffer).offset + offset});
      Group::for_each_access(groups_[number], [&](const Access& access, Group::Use use) {
        const Usage& usage = at(access.buffer);
        if (use == Group::Use::write && (is_source(usage) || usage.replaces_an_input))
          step.overwritten.emplace_back(Place{usage.base, usage.offset},
                                        access.operand.buffer_bytes());
      });
    }
    for (size_t product = 0; product < schedule_.products_.size(); ++product) {
      const size_t step = schedule_.products_[product].step;
      if (step >= schedule_.invariant_steps_)
        steps_[step].places.push_back({schedule_.first_product() + static_cast<int>(product), 0});
    }
    schedule_.arguments_ = slots_of(arguments_);
    schedule_.results_in_arena_ = slots_of(results_);
    schedule_.arena_bytes_ = layout.total_bytes();
  }

  void note_touches() {
    for (size_t number = 0; number < steps_.size(); ++number) {
      Step& step = steps_[number];
      Group::for_each_access(groups_[number], [&](const Access& access, Group::Use use) {
        const Usage& usage = at(access.buffer);
        step.touched.emplace_back(Place{usage.base, usage.offset}, access.operand.buffer_bytes(),
                                  use == Group::Use::write);
      });
      step.touched.emplace_back(Place{schedule_.arena(), step.workspace_offset},
                                step.runnable->workspace_bytes(), true);
    }
  }

 private:
  struct Usage {
    int base = -1;
    int64_t offset = 0, bytes = 0;
    size_t writer = 0, last_use = 0;
    size_t block = 0;  ///< If it is in the arena.
    bool replaces_an_input = false;
  };

  struct Slotted {
    int buffer, base;
  };

  std::vector<Slot> slots_of(const std::vector<Slotted>& all) {
    std::vector<Slot> slots;
    slots.reserve(all.size());
    for (const auto& [buffer, base] : all)
      slots.push_back({base, at(buffer).offset, at(buffer).bytes});
    return slots;
  }

  Usage& at(int buffer) {
    if (buffer >= std::ssize(usages_)) usages_.resize(2 * buffer + 1);
    return usages_[buffer];
  }

  bool is_source(const Usage& usage) const {
    return usage.base >= 0 && usage.base < schedule_.sources_;
  }

  void find_block(size_t step, const Access& write) {
    Usage& usage = at(write.buffer);
    if (usage.base >= 0) return;
    const std::optional<size_t> spent = spent_block(step, write);
    if (!spent) blocks_.push_back({usage.bytes, step, step});
    usage.base = schedule_.arena();
    usage.block = spent.value_or(blocks_.size() - 1);
    usage.replaces_an_input = spent.has_value();
    blocks_[usage.block].last = std::max(usage.last_use, spent ? step + 1 : step);
  }

  /// That of an input of the step's epilogue which nothing reads again, and which lies as the write
  /// does.
  std::optional<size_t> spent_block(size_t step, const Access& write) {
    const Group& group = groups_[step];
    const bool may_share = std::holds_alternative<Elementwise>(group.root) ||
                           std::holds_alternative<Matmul>(group.root) ||
                           std::holds_alternative<Convolution>(group.root);
    if (!may_share || group.side || !group.fused_groups.empty()) return std::nullopt;
    for (const Access& read : group.epilogue.reads) {
      const Usage& usage = at(read.buffer);
      if (usage.base == schedule_.arena() && blocks_[usage.block].last == step &&
          usage.bytes == at(write.buffer).bytes && read.operand == write.operand &&
          std::ranges::count(group.reads(), read.buffer, &Access::buffer) == 1) {
        return usage.block;
      }
    }
    return std::nullopt;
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
  std::vector<ArenaLayout::Block> blocks_;
  std::vector<Slotted> arguments_, results_;
};

Schedule::Schedule(Backend& device, const Structure& structure, const std::vector<Group>& groups,
                   const Demands& demands, bool has_slots)
    : sources_(static_cast<int>(structure.sources().size())),
      results_(static_cast<int>(structure.results().size())),
      piece_bytes_(has_slots ? arena_piece_bytes(device) : INT64_MAX) {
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
  const std::vector<RunnablePtr> runnables = prepare_all(device, distinct, kinds, demands);
  const auto all = std::make_shared<const decltype(distinct)>(std::move(distinct));
  steps_.reserve(groups.size());
  for (const Group& group : groups) {
    const size_t kind = kinds[steps_.size()];
    steps_.push_back(
        {.problems = {all, &(*all)[kind]}, .runnable = runnables[kind], .node = group.node});
    if (group.is_invariant) ++invariant_steps_;
  }
  Builder builder(*this, structure, groups, has_slots);
  builder.add_products(device, demands);
  builder.place_the_rest(!demands.sizes_vary);
  const GpuTarget* target = target_of(device);
  if (target != nullptr && target->overlaps_steps && !demands.sizes_vary) builder.note_touches();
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
  if (std::ranges::count(is_stale, true) == 0) return;
  const Preparing preparing;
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
    (*step.runnable.*work)(buffers_of(step, bases),
                           locate({arena(), step.workspace_offset}, bases));
  }
}

void Schedule::run(std::span<const Step> steps, std::span<const Buffer> bases) const {
  for (const Step& step : steps)
    step.runnable->run(buffers_of(step, bases), locate({arena(), step.workspace_offset}, bases));
}

void Schedule::record(Backend& device, std::span<const Step> steps,
                      std::span<const Buffer> bases) const {
  Hazards hazards;
  for (const Step& step : steps) {
    std::vector<Touch> touches;
    for (const auto& [place, bytes, writes] : step.touched) {
      if (bytes == 0) continue;
      const auto start = reinterpret_cast<uintptr_t>(locate(place, bases).address());
      touches.push_back({start, start + bytes, writes});
    }
    device.begin_step(hazards.admit(touches));
    run({&step, 1}, bases);
  }
  device.begin_step(false);
}

Buffer Schedule::locate(const Place& place, std::span<const Buffer> bases) const {
  if (place.offset < piece_bytes_ || place.base != arena()) return bases[place.base] + place.offset;
  return bases[place.base + place.offset / piece_bytes_] + place.offset % piece_bytes_;
}

std::vector<Buffer> Schedule::buffers_of(const Step& step, std::span<const Buffer> bases) const {
  std::vector<Buffer> buffers;
  buffers.reserve(step.places.size());
  for (const Place& place : step.places) buffers.push_back(locate(place, bases));
  return buffers;
}

}  // namespace ferry::core
