// A statement is a word with its operation, a flag and its numbers of results and arguments; its
// values; and if the flag is set, its other fields. A value is a word with its type and its
// register's number plus one, or else with 0 and then its constant.

#include "backends/gpu/language/statement_log.hpp"

#include <bit>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/per_thread.hpp"

namespace ferry::core::gpu {
namespace {

constexpr int type_bits = 3, flag_at = 7, results_at = 8, args_at = 18;

struct SpareWords {
  std::vector<uint32_t> words;
};

}  // namespace

StatementLog::StatementLog() : words_(std::move(per_thread<SpareWords>().words)) { words_.clear(); }

StatementLog::~StatementLog() { per_thread<SpareWords>().words = std::move(words_); }

void StatementLog::add_wide(int64_t number) {
  words_.push_back(static_cast<uint32_t>(number));
  words_.push_back(static_cast<uint32_t>(number >> 32));
}

void StatementLog::add_values(Op op, bool has_more, std::span<const Value> results,
                              std::span<const Value> args) {
  words_.push_back(static_cast<uint32_t>(op) | has_more << flag_at | results.size() << results_at |
                   args.size() << args_at);
  for (const std::span<const Value> values : {results, args}) {
    for (const auto& [type, number, integer, real] : values) {
      words_.push_back((number + 1) << type_bits | static_cast<uint32_t>(type));
      if (number < 0) add_wide(is_real(type) ? std::bit_cast<int64_t>(real) : integer);
    }
  }
}

void StatementLog::add(Op op, std::span<const Value> results, std::span<const Value> args) {
  add_values(op, false, results, args);
}

void StatementLog::add(const Statement& statement) {
  const auto& [op, results, args, region, scale, bytes, pattern, generation] = statement;
  add_values(op, true, results, args);
  add_wide(region.start);
  for (const int field :
       {region.buffer, scale, bytes, generation, static_cast<int>(pattern.size())})
    words_.push_back(field);
  const size_t end = words_.size();
  words_.resize(end + ceil_div(std::ssize(pattern), sizeof(uint32_t)));
  std::memcpy(words_.data() + end, pattern.data(), pattern.size());
}

std::string_view StatementLog::bytes() const {
  return {reinterpret_cast<const char*>(words_.data()), words_.size() * sizeof(uint32_t)};
}

std::vector<Statement> StatementLog::statements() const {
  const uint32_t* at = words_.data();
  const auto wide = [&] {
    at += 2;
    return static_cast<int64_t>(uint64_t{at[-1]} << 32 | at[-2]);
  };
  const auto values = [&](size_t count) {
    Values all(count);
    for (Value& value : all) {
      value.type = static_cast<Type>(*at % (1 << type_bits));
      value.number = static_cast<int>(*at++ >> type_bits) - 1;
      if (!value.is_constant()) continue;
      if (is_real(value.type)) {
        value.real = std::bit_cast<double>(wide());
      } else {
        value.integer = wide();
      }
    }
    return all;
  };
  std::vector<Statement> all;
  while (at != words_.data() + words_.size()) {
    const uint32_t head = *at++;
    Statement& one = all.emplace_back(Statement{static_cast<Op>(head % (1 << flag_at))});
    one.results = values(head % (1 << args_at) >> results_at);
    one.args = values(head >> args_at);
    if ((head >> flag_at) % 2 == 0) continue;
    one.region.start = wide();
    int length = 0;
    for (int* field : {&one.region.buffer, &one.scale, &one.bytes, &one.generation, &length})
      *field = static_cast<int>(*at++);
    one.pattern.assign(reinterpret_cast<const char*>(at), length);
    at += ceil_div(length, sizeof(uint32_t));
  }
  return all;
}

}  // namespace ferry::core::gpu
