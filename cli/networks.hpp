#pragma once

// The ready networks that `ferry train --model` takes.

#include <cstdint>
#include <string>
#include <vector>

namespace ferry {
class Chain;
class Shape;
}  // namespace ferry

namespace ferry::cli {

std::vector<std::string> network_names();

/// The network of that name, sized for samples of this shape.
Chain make_network(const std::string& name, const Shape& sample, int64_t classes);

/// Can it shrink an image to one pixel, where batch norm has no statistics for a lone sample?
bool needs_two_samples(const std::string& name);

}  // namespace ferry::cli
