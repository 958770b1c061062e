#pragma once

#include <string>

namespace ferry {

/// Where Debian's package puts Fashion-MNIST. Throws, saying what to install, if it is not there.
std::string fashion_mnist_folder();

}  // namespace ferry
