#include "compile/plan.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/arithmetic.hpp"
#include "compile/arena_layout.hpp"
#include "compile/profile.hpp"

namespace ferry::core {
namespace {

/// A function may alternate between a few models, and each thread has a word for its bad indices.
constexpr size_t bindings_kept = 4, captures_kept = 16;

std::vector<uint64_t> each(std::span<const SourceValue> sources, uint64_t SourceValue::*member) {
  std::vector<uint64_t> all;
  all.reserve(sources.size());
  for (const SourceValue& source : sources) all.push_back(source.*member);
  return all;
}

std::vector<int> numbers_in(const Structure& structure) {
  std::vector<int> bases;
  for (int base = 0; base < std::ssize(structure.sources()); ++base) {
    if (structure.sources()[base].kind == SourceKind::number) bases.push_back(base);
  }
  return bases;
}

/// Moves the first entry that matches to the front. Returns whether there was one.
template <class Entry, class Match>
bool bring_forward(std::list<Entry>& entries, const Match& matches) {
  const auto found = std::ranges::find_if(entries, matches);
  if (found != entries.end()) entries.splice(entries.begin(), entries, found);
  return found != entries.end();
}

}  // namespace

Plan::Plan(Backend& device, const Structure& structure, const std::vector<Group>& groups,
           const Demands& demands)
    : device_(device),
      schedule_(device, structure, groups, demands, !device.is_host()),
      numbers_(numbers_in(structure)),
      claim_(device, schedule_.arena_bytes() + std::ssize(numbers_) * sizeof(int64_t)) {}

Plan::Binding Plan::binding_for(std::span<const SourceValue> sources) {
  std::vector<uint64_t> identities = schedule_.digests(each(sources, &SourceValue::identity));
  const Lock lock(mutex_);
  if (bring_forward(bindings_,
                    [&](const Binding& known) { return known.identities == identities; }))
    return {{}, bindings_.front().invariants, bindings_.front().firsts};
  std::vector<Invariant::Request> requests;
  std::unordered_map<uint64_t, size_t> first_of;
  std::vector<size_t> firsts;
  for (const Schedule::Product& product : schedule_.products()) {
    const uint64_t identity = identities[requests.size()];
    firsts.push_back(first_of.emplace(identity, requests.size()).first->second);
    requests.push_back({identity});
    if (product.source < 0) continue;
    requests.back().owner = sources[product.source].owner;
    requests.back().has_owner = !requests.back().owner.expired();
  }
  if (bindings_.size() == bindings_kept) bindings_.pop_back();
  return bindings_.emplace_front(Binding{std::move(identities),
                                         std::make_shared<Invariants>(Invariant::shared(requests)),
                                         std::make_shared<std::vector<size_t>>(std::move(firsts))});
}

int64_t Plan::unshared_bytes() {
  const Lock lock(mutex_);
  int64_t bytes = 0;
  for (const Binding& binding : bindings_) {
    for (size_t product = 0; product < binding.identities.size(); ++product) {
      if ((*binding.invariants)[product].use_count() == 1)
        bytes += schedule_.products()[product].bytes;
    }
  }
  return bytes;
}

void Plan::fill_slots(std::span<const SourceValue> sources, std::vector<Buffer>& bases) const {
  const auto in_arena = [&](int64_t offset) {
    return schedule_.locate({schedule_.arena(), offset}, bases);
  };
  for (const auto& [base, offset, bytes] : schedule_.argument_slots()) {
    bases[base] = in_arena(offset);
    if (bytes > 0) device_.copy(bases[base], sources[base].buffer, bytes);
  }
  for (const auto& [base, offset, bytes] : schedule_.result_slots()) bases[base] = in_arena(offset);
  if (numbers_.empty()) return;
  const Buffer first = in_arena(schedule_.arena_bytes());
  std::vector<int64_t> numbers;
  numbers.reserve(numbers_.size());
  for (const int base : numbers_) {
    bases[base] = first + std::ssize(numbers) * sizeof(int64_t);
    numbers.push_back(sources[base].bits);
  }
  device_.upload(first, numbers.data(), std::ssize(numbers) * sizeof(int64_t));
}

void Plan::capture(Capture& capture) const {
  const auto bases = std::make_shared<const std::vector<Buffer>>(capture.bases);
  std::vector<std::function<void()>> parts;
  if (std::ranges::count(capture.is_stale, true) > 0) {
    parts.push_back(device_.capture(
        [this, bases, is_stale = capture.is_stale] { schedule_.refresh(is_stale, *bases); }));
  }
  const std::span<const Schedule::Step> steps = schedule_.steps();
  for (size_t first = 0, end = 0; first < steps.size(); first = end) {
    const bool is_kernel = !steps[first].is_collective();
    end = first + 1;
    while (is_kernel && end < steps.size() && !steps[end].is_collective()) ++end;
    const std::span<const Schedule::Step> own = steps.subspan(first, end - first);
    if (is_kernel) {
      parts.push_back(
          device_.capture([this, bases, own] { schedule_.record(device_, own, *bases); }));
    } else {
      parts.emplace_back([this, bases, own] { schedule_.run(own, *bases); });
    }
  }
  capture.parts = std::move(parts);
}

void Plan::expect_again(const std::vector<Buffer>& bases, const std::vector<bool>& is_stale) {
  captures_.remove_if([&](const Capture& old) { return old.bases.back() != bases.back(); });
  // The first call makes the invariants, and the next will find them made.
  captures_.push_front({bases, captures_.empty() ? std::vector<bool>(is_stale.size()) : is_stale});
  if (captures_.size() > captures_kept) captures_.pop_back();
}

void Plan::launch(const std::vector<Buffer>& bases, const std::vector<bool>& is_stale) {
  const auto is_this = [&](const Capture& known) {
    return known.bases == bases && known.is_stale == is_stale;
  };
  // Buffers that move at every call would cost a capture at every call.
  if (device_.is_host() || !bring_forward(captures_, is_this)) {
    if (!device_.is_host()) expect_again(bases, is_stale);
    schedule_.refresh(is_stale, bases);
    return schedule_.run(schedule_.steps(), bases);
  }
  if (captures_.front().parts.empty()) capture(captures_.front());
  for (const std::function<void()>& part : captures_.front().parts) part();
}

void Plan::run(std::span<const SourceValue> sources, std::span<const Buffer> results,
               std::span<const std::string> layers) {
  const Binding binding = binding_for(sources);
  const std::vector<uint64_t> versions = schedule_.digests(each(sources, &SourceValue::version));
  const ArenaLoan arena(claim_);

  std::vector<Buffer> bases;
  bases.reserve(schedule_.arena() + 1);
  for (const SourceValue& source : sources) bases.push_back(source.buffer);
  bases.insert(bases.end(), results.begin(), results.end());
  std::vector<Memory> products(versions.size());
  std::vector<bool> is_stale(versions.size());
  for (size_t i = 0; i < products.size(); ++i) {
    const size_t first = (*binding.firsts)[i];
    bool stale = false;
    if (first == i) {
      products[i] = (*binding.invariants)[i]->borrow(device_, schedule_.products()[i].bytes,
                                                     versions[i], stale);
    }
    is_stale[i] = stale;
    bases.push_back({products[first].get()});
  }
  for (const Memory& piece : arena.pieces()) bases.push_back({piece.get()});

  fill_slots(sources, bases);
  if (Profile* profile = Profile::current()) {
    schedule_.refresh(is_stale, bases);
    profile->run(device_, schedule_, bases, layers);
  } else {
    launch(bases, is_stale);
  }
  for (size_t i = 0; i < products.size(); ++i) {
    if (is_stale[i]) (*binding.invariants)[i]->publish(products[i], versions[i]);
  }
  for (const auto& [base, offset, bytes] : schedule_.result_slots())
    device_.copy(results[base - schedule_.first_result()], bases[base], bytes);
}

}  // namespace ferry::core
