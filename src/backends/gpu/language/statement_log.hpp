#pragma once

#include <span>
#include <string_view>

#include "backends/gpu/language/statement.hpp"

namespace ferry::core::gpu {

/// A kernel's statements, packed. A new size builds its kernels again only to find that they are
/// compiled already, so the bytes serve as their key and are seldom unpacked.
class StatementLog {
 public:
  /// It takes over the memory of the thread's last one, which is in its cache.
  StatementLog();
  ~StatementLog();
  StatementLog(const StatementLog&) = delete;
  StatementLog& operator=(const StatementLog&) = delete;

  void add(const Statement& statement);
  /// One that has only an operation and values.
  void add(Op op, std::span<const Value> results, std::span<const Value> args);

  std::string_view bytes() const;
  std::vector<Statement> statements() const;

 private:
  void add_values(Op op, bool has_more, std::span<const Value> results,
                  std::span<const Value> args);
  void add_wide(int64_t number);

  std::vector<uint32_t> words_;
};

}  // namespace ferry::core::gpu
