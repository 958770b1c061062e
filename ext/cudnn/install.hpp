#pragma once

// Finding a cuDNN, and loading all its parts from one folder.

#include "platform/shared_library.hpp"
#include "plugins/probe.hpp"

namespace ferry::core::cudnn {

/// The libcudnn.so.N files to try, the best first. Throws Unfit if there is none.
std::vector<std::string> find_installs();

struct Install {
  int major, minor;
  int cuda_major;  ///< That it was built for.
};

/// In the child: loads the install and checks all that needs no GPU. Notes what `load` needs.
Install inspect_install(Examination& examination);

/// Repeats the child's loads. Returns the library in which every function is found.
SharedLibrary load(const std::string& file, const Facts& facts);

/// Throws Unfit if the process holds a part of this cuDNN's major version from another folder.
void check_for_strays(const std::string& file);

}  // namespace ferry::core::cudnn
