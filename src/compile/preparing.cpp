#include "compile/preparing.hpp"

namespace ferry::core {
namespace {

thread_local double total = 0;

}  // namespace

Preparing::Preparing() : before_(total) {}

// This replaces what any inner one has added.
Preparing::~Preparing() { total = before_ + watch_.seconds(); }

double Preparing::seconds_so_far() { return total; }

}  // namespace ferry::core
