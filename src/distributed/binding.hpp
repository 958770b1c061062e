#pragma once

// What mpirun did to this process's cores. Open MPI tells a rank neither whether it was bound nor,
// from version 5 on, what the user asked for, so both are read from the processes above it.

#include "platform/process/affinity.hpp"

namespace ferry {

struct Binding {
  /// The cores of mpirun, or of its daemon on this machine. Empty if that did not start this
  /// process, or if a script in between has changed the cores.
  core::CoreSet offered = {};
  /// Did the user give mpirun a binding or a mapping? Under a daemon this may be unknown.
  bool was_asked_for = false;
};

Binding find_binding();

}  // namespace ferry
