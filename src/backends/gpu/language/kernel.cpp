#include "backends/gpu/language/kernel.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/key.hpp"

namespace ferry::core::gpu {
namespace {

thread_local Kernel* innermost = nullptr;

// The least that OpenCL promises for a kernel's arguments.
constexpr size_t argument_bytes = 1024;

Values load_values(const Place& place, Type type, int count, int bytes, Value guard) {
  Kernel& kernel = Kernel::current();
  Values results;
  for (int i = 0; i < count; ++i) {
    results.push_back(guard.is(0) ? convert(0, type) : kernel.new_register(type));
  }
  if (!guard.is(0))
    kernel.add({Op::load, results, {guard, place.index}, place.region, place.scale, bytes});
  return results;
}

void store_values(const Place& place, const Values& values, int bytes, Value guard) {
  if (guard.is(0)) return;
  Kernel& kernel = Kernel::current();
  Values args = {guard, place.index};
  for (const Value& value : values) {
    args.push_back(value.is_constant() ? kernel.compute(Op::copy, value.type, {value}) : value);
  }
  kernel.add({Op::store, {}, args, place.region, place.scale, bytes});
}

}  // namespace

Kernel::Kernel(const GpuTarget& target, KernelOptions options)
    : outer_(std::exchange(innermost, this)),
      target_(target),
      options_(std::move(options)),
      program_{.name = options_.name,
               .block_threads = options_.block_threads,
               .buffers = options_.buffers,
               .starts_early = options_.starts_early} {}

Kernel::~Kernel() { innermost = outer_; }

Kernel& Kernel::current() { return *innermost; }

KernelSource Kernel::source() const {
  Program program = program_;
  program.statements = log_.statements();
  if (target_.language == KernelLanguage::spirv) return print_spirv(program, target_);
  if (target_.language == KernelLanguage::opencl_c) {
    return {program.name, print_opencl(program), program.block_threads};
  }
  return {program.name,         print_ptx(program), program.block_threads, program.shared_bytes,
          program.starts_early, is_whole_program_,  is_cooperative_};
}

std::string Kernel::key(Key key) const {
  key.add(target_.language, program_.block_threads, program_.buffers, program_.maps,
          program_.shared_bytes, program_.starts_early, program_.takes_all_registers,
          is_whole_program_, program_.name.size(), program_.scalars.size());
  for (const Value& scalar : program_.scalars) key.add(scalar.type, scalar.number);
  return std::move((key.bytes() + program_.name).append(log_.bytes()));
}

Value Kernel::new_register(Type type) {
  Value value;
  value.type = type;
  value.number = program_.registers[static_cast<int>(type)]++;
  return value;
}

Value Kernel::compute(Op op, Type type, std::initializer_list<Value> args) {
  const Value result = new_register(type);
  log_.add(op, {&result, 1}, args);
  return result;
}

Value Kernel::parameter(Value constant) {
  const size_t bytes_used = 16 * program_.buffers + 8 * scalar_arguments_.size();
  return options_.specialised || bytes_used >= argument_bytes ? constant : argument(constant);
}

Value Kernel::argument(Value constant) {
  int64_t bits = constant.integer;
  if (constant.type == Type::f64) bits = std::bit_cast<int64_t>(constant.real);
  if (constant.type == Type::f32) bits = std::bit_cast<int32_t>(static_cast<float>(constant.real));
  scalar_arguments_.push_back(bits);
  return program_.scalars.emplace_back(new_register(constant.type));
}

Region Kernel::allocate_shared(int64_t bytes) {
  const int64_t start = program_.shared_bytes;
  program_.shared_bytes += round_up(bytes, 128);
  return {Region::shared, start};
}

int Kernel::add_map(const TensorMap& map) {
  maps_.push_back(map);
  return program_.maps++;
}

Value size(int64_t value) {
  Kernel& kernel = Kernel::current();
  const Value constant = convert(value, kernel.options().index_type);
  return value == 0 || value == 1 ? constant : kernel.parameter(constant);
}

Value tile_count(int64_t value) {
  Kernel& kernel = Kernel::current();
  return kernel.parameter(convert(value, kernel.options().index_type));
}

Values sizes(const std::vector<int64_t>& values) {
  Values result;
  for (const int64_t value : values) result.push_back(size(value));
  return result;
}

Value thread_index() { return Kernel::current().compute(Op::thread_index, Type::i32, {}); }

Value block_index() {
  Kernel& kernel = Kernel::current();
  return convert(kernel.compute(Op::block_index, Type::i32, {}), kernel.options().index_type);
}

Value block_index_from_end() {
  Kernel& kernel = Kernel::current();
  return convert(kernel.compute(Op::block_count, Type::i32, {}), kernel.options().index_type) - 1 -
         block_index();
}

void barrier() { Kernel::current().add({Op::barrier}); }
void shared_barrier() { Kernel::current().add({Op::shared_barrier}); }

Values load(const Place& place, Type type, int count, Value guard) {
  return load_values(place, type, count, size_of(type), guard);
}

void store(const Place& place, const Values& values, Value guard) {
  store_values(place, values, size_of(values[0].type), guard);
}

Value load_narrow(const Place& place, int bytes, Value guard) {
  return load_values(place, Type::i32, 1, bytes, guard)[0];
}

void store_narrow(const Place& place, int bytes, Value value, Value guard) {
  store_values(place, {value}, bytes, guard);
}

Variable::Variable(Value initial)
    : register_(Kernel::current().compute(Op::declare, initial.type, {initial})) {}

Value Variable::get() const {
  return Kernel::current().compute(Op::copy, register_.type, {register_});
}

void Variable::set(Value value) const {
  Kernel::current().add({Op::assign, {register_}, {convert(value, register_.type)}});
}

Variables::Variables(const Values& initial) : variables_(initial.begin(), initial.end()) {}

Variables Variables::unset(int count, Type type) {
  Variables all{Values()};
  for (Variable one; count-- > 0; all.variables_.push_back(one))
    one.register_ = Kernel::current().new_register(type);
  return all;
}

Values Variables::get() const {
  Values values;
  for (const Variable& variable : variables_) values.push_back(variable.get());
  return values;
}

Values Variables::registers() const {
  Values values;
  for (const Variable& variable : variables_) values.push_back(variable.register_);
  return values;
}

void Variables::set(const Values& values) const {
  for (size_t i = 0; i < values.size(); ++i) variables_[i].set(values[i]);
}

void when(Value condition, const std::function<void()>& body) {
  if (condition.is(0)) return;
  if (condition.is(1)) return body();
  Kernel::current().add({Op::begin_if, {}, {condition}});
  body();
  Kernel::current().add({Op::end_if});
}

void loop(Value start, Value end, Value step, const std::function<void(Value)>& body) {
  if (start.is_constant() && end.is_constant()) {
    if (end.integer <= start.integer) return;
    if (step.is_constant() && end.integer - start.integer <= step.integer) return body(start);
  }
  Kernel& kernel = Kernel::current();
  const Type type = std::max({start.type, end.type, step.type});
  const Values range = {convert(start, type), convert(end, type), convert(step, type)};
  const Value counter = kernel.compute(Op::begin_loop, type, {range[0], range[1], range[2]});
  body(counter);
  kernel.add({Op::end_loop, {counter}, range});
}

Values unravel(Value position, const Values& sizes) {
  Values indices(sizes.size());
  for (size_t axis = sizes.size(); axis-- > 1;) {
    const Value outer = position / sizes[axis];
    indices[axis] = sizes[axis].is(1) ? Value(0) : position - outer * sizes[axis];
    position = outer;
  }
  if (!sizes.empty()) indices[0] = position;
  return indices;
}

}  // namespace ferry::core::gpu
