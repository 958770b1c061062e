#pragma once

#include "text/template/fault.hpp"

namespace ferry::text::jinja {

/// Keeps a recursion from overflowing the stack.
class Nesting {
 public:
  Nesting(int most, const char* fault) : left_(most), fault_(fault) {}

  /// One level, for as long as it lives.
  class Level {
   public:
    explicit Level(Nesting& nesting) : nesting_(nesting) {
      if (nesting.left_ == 0) throw Fault(nesting.fault_);
      --nesting.left_;
    }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { ++nesting_.left_; }

   private:
    Nesting& nesting_;
  };

 private:
  int left_;
  const char* fault_;
};

}  // namespace ferry::text::jinja
