#pragma once

#include <string>
#include <vector>

namespace ferry::runs {

struct Series {
  enum class Style { line, dots };

  std::string name;
  std::vector<double> x = {}, y = {};  ///< A point that is not finite is left out.
  Style style = Style::line;
  int colour = 0;  ///< 0 or 1; the page's style sheet has the classes c0 and c1.
};

struct Chart {
  std::string title, x_name;
  std::vector<Series> series;
  bool whole_x = false;  ///< Puts ticks only on whole numbers.
};

/// An HTML figure that holds the chart as SVG. Its texts are not escaped.
std::string to_html(const Chart& chart);

}  // namespace ferry::runs
