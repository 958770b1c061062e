#include "backends/gpu/language/hopper.hpp"

#include <fmt/format.h>

#include "backends/gpu/language/inline_ptx.hpp"
#include "base/lists.hpp"

namespace ferry::core::gpu {
namespace {

Value descriptor_of(const SharedMatrix& matrix) {
  const int64_t swizzle = matrix.line_bytes == 128 ? 1 : (matrix.line_bytes == 64 ? 2 : 3);
  const int64_t leading = matrix.lines_run_along_depth ? 16 : matrix.panel_bytes;
  const auto high = static_cast<int32_t>((8 * matrix.line_bytes >> 4) | (swizzle << 30));
  // What varies is worked out apart from the constants, so that a step's matrices can share it.
  const auto& [region, index, scale] = matrix.start;
  const Value low = ((address_of({{}, index, scale}) & 0x3ffff) >> 4) +
                    ((region.start >> 4) | (leading >> 4 << 16));
  const Value descriptor = Kernel::current().new_register(Type::i64);
  add_ptx(hopper, "mov.b64 $0, {$1, $2}", {descriptor, low, high});
  return descriptor;
}

/// The map's address, and then the corner.
Values box_operands(int map, const Values& corner) {
  Values all = {Kernel::current().compute(Op::map_address, Type::i64, {map})};
  for (const Value& value : corner) all.push_back(convert(value, Type::i32));
  return all;
}

}  // namespace

void publish_to_warpgroups() { add_ptx(hopper, "fence.proxy.async.shared::cta"); }

void begin_warpgroup_products() { add_ptx(hopper, "wgmma.fence.sync.aligned"); }

void multiply_in_warpgroup(const Values& sum_registers, const SharedMatrix& left,
                           const SharedMatrix& right, DType dtype, bool adds) {
  Values args = {descriptor_of(left), descriptor_of(right)};
  extend(args, sum_registers);
  add_ptx(
      hopper,
      fmt::format("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {2}, $0, $1, {5:d}, 1, 1, "
                  "{3:d}, {4:d}",
                  2 * sum_registers.size(), ptx_name(dtype), operands(2, sum_registers.size()),
                  !left.lines_run_along_depth, !right.lines_run_along_depth, adds),
      args);
}

void multiply_in_warpgroup(const Values& sum_registers, const Values& left,
                           const SharedMatrix& right, DType dtype) {
  Values args = {descriptor_of(right)};
  extend(args, left);
  extend(args, sum_registers);
  add_ptx(hopper,
          fmt::format(
              "wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {2}, {3}, $0, 1, 1, 1, {4:d}",
              2 * sum_registers.size(), ptx_name(dtype), operands(5, sum_registers.size()),
              operands(1, 4), !right.lines_run_along_depth),
          args);
}

void commit_warpgroup_products() { add_ptx(hopper, "wgmma.commit_group.sync.aligned"); }

void wait_for_warpgroup_products(int pending) {
  add_ptx(hopper, fmt::format("wgmma.wait_group.sync.aligned {}", pending));
}

Value uniform(Value x) {
  const Value same = Kernel::current().new_register(Type::i32);
  add_ptx(hopper, "shfl.sync.idx.b32 $0, $1, 0, 31, 0xffffffff", {same, x});
  return same;
}

Value holds_in_any_lane(Value condition) {
  const Value any = Kernel::current().new_register(Type::boolean);
  add_ptx(hopper, "vote.sync.any.pred $0, $1, 0xffffffff", {any, condition});
  return any;
}

Value is_elected() {
  const Value elected = Kernel::current().new_register(Type::boolean);
  add_ptx(hopper, "elect.sync _|$0, 0xffffffff", {elected});
  return elected;
}

void give_up_registers(int kept) { add_ptx(hopper, "setmaxnreg.dec.sync.aligned.u32 $0", {kept}); }

void take_registers(int wanted) {
  Kernel::current().take_all_registers();
  add_ptx(hopper, "setmaxnreg.inc.sync.aligned.u32 $0", {wanted});
}

void partial_barrier(int threads, Value number) {
  add_ptx(hopper, "bar.sync $0, $1", {number, threads});
}

void leave_kernel() { add_ptx(hopper, "exit"); }

void join_pair() {
  Kernel::current().pair_blocks();
  add_ptx(hopper, "fence.mbarrier_init.release.cluster");
  add_ptx(hopper, "barrier.cluster.arrive.aligned");
  add_ptx(hopper, "barrier.cluster.wait.aligned");
}

Value take_ticket(Value period) {
  const Value ticket = Kernel::current().new_register(Type::i32);
  add_ptx(hopper, "{ .global .align 4 .u32 tickets; atom.global.inc.u32 $0, [tickets], $1; }",
          {ticket, period - 1});
  return ticket;
}

void store_matrices(const Place& row_start, const Values& words) {
  Values args = words;
  args.push_back(address_of(row_start));
  add_ptx(hopper, "stmatrix.sync.aligned.m8n8.x4.shared.b16 [$4], " + operands(0, 4), args);
}

Signals::Signals(int count, int arrivals) : memory_(Kernel::current().allocate_shared(8 * count)) {
  const Value thread = thread_index();
  when(thread < count, [&] {
    add_ptx(hopper, "mbarrier.init.shared::cta.b64 [$0], $1",
            {address_of(place_of(thread)), arrivals});
    publish_to_warpgroups();
  });
}

void Signals::arrive(Value which) const {
  add_ptx(hopper, "mbarrier.arrive.shared::cta.b64 _, [$0]", {address_of(place_of(which))});
}

void Signals::arrive_in(Value rank, Value which) const {
  add_ptx(hopper,
          "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, $0, $1; "
          "mbarrier.arrive.shared::cluster.b64 _, [remote]; }",
          {address_of(place_of(which)), rank});
}

void Signals::announce_bytes(Value which, Value bytes) const {
  add_ptx(hopper, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1",
          {address_of(place_of(which)), bytes});
}

void Signals::wait(Value which, Value round) const {
  add_ptx(hopper,
          "{ .reg .pred ended; retry: mbarrier.try_wait.parity.shared::cta.b64 ended, [$0], $1; "
          "@!ended bra retry; }",
          {address_of(place_of(which)), convert(round, Type::i32) & 1});
}

void copy_box(const Place& to, int map, const Values& corner, const Values& taps,
              const Place& signal, bool to_both) {
  Values args = {address_of(to), address_of(signal)};
  extend(args, box_operands(map, corner));
  std::string narrowing;
  std::string tap_list;
  for (size_t axis = 0; axis < taps.size(); ++axis) {
    narrowing += fmt::format("cvt.u16.u32 tap{}, ${}; ", axis, args.size());
    tap_list += fmt::format("{}tap{}", axis == 0 ? ", {" : ", ", axis);
    args.push_back(convert(taps[axis], Type::i32));
  }
  add_ptx(hopper,
          fmt::format("{{ .reg .b16 tap<3>, blocks; mov.b16 blocks, 3; "
                      "{}cp.async.bulk.tensor.{}d.shared::cluster.global{}"
                      ".mbarrier::complete_tx::bytes{} [$0], [$2, {}], [$1]{}{}; }}",
                      narrowing, corner.size(), taps.empty() ? "" : ".im2col",
                      to_both ? ".multicast::cluster" : "", operands(3, corner.size()),
                      taps.empty() ? "" : tap_list + "}", to_both ? ", blocks" : ""),
          args);
}

void copy_bytes(const Place& to, const Place& from, int bytes, const Place& signal) {
  add_ptx(hopper,
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$1], $2, [$3]",
          {address_of(to), address_of(from), bytes, address_of(signal)});
}

void prefetch_box(int map, const Values& corner) {
  add_ptx(hopper,
          fmt::format("cp.async.bulk.prefetch.tensor.{}d.L2.global [$0, {}]", corner.size(),
                      operands(1, corner.size())),
          box_operands(map, corner));
}

void store_box(int map, const Values& corner, const Place& from) {
  Values args = {address_of(from)};
  extend(args, box_operands(map, corner));
  add_ptx(hopper,
          fmt::format("cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group [$1, {}], [$0]",
                      corner.size(), operands(2, corner.size())),
          args);
}

void add_bytes(const Place& to, const Place& from, int bytes) {
  add_ptx(hopper, "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [$0], [$1], $2",
          {address_of(to), address_of(from), bytes});
}

void commit_stores() { add_ptx(hopper, "cp.async.bulk.commit_group"); }

void wait_for_stores(int pending) {
  add_ptx(hopper, fmt::format("cp.async.bulk.wait_group.read {}", pending));
}

}  // namespace ferry::core::gpu
