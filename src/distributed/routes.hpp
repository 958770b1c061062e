#pragma once

#include "plugins/communicator.hpp"

namespace ferry {

/// How one device's memory gets to the other ranks.
struct Route {
  std::string name;
  core::Channel channel;
};

/// The fastest that all the ranks can use. They call it together.
Route find_route(core::Communicator& ranks, core::Backend& device);

}  // namespace ferry
