#include "train/report/report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/json.hpp"
#include "train/report/chart.hpp"
#include "train/report/report_style.hpp"
#include "train/report/thumbnail.hpp"

namespace ferry::runs {
namespace {

constexpr int64_t most_mistakes = 24, most_classes_in_matrix = 30, most_dots = 2000;

std::string escaped(const std::string& text) {
  std::string html;
  for (const char c : core::as_utf8(text)) {
    switch (c) {
      case '&': html += "&amp;"; break;
      case '<': html += "&lt;"; break;
      case '>': html += "&gt;"; break;
      case '"': html += "&quot;"; break;
      default: html += c;
    }
  }
  return html;
}

std::string percent(double share) {
  return std::isnan(share) ? "" : fmt::format("{:.1f}%", 100 * share);
}

std::string heading(const Report& report) {
  const std::string score =
      report.run.preprocessing.classes.empty()
          ? fmt::format("<b>{:.6g}</b> test RMSE", root_mean_squared_error(report.verdicts))
          : fmt::format("<b>{:.2f}%</b> test accuracy", 100 * accuracy(report.verdicts));
  std::string html = fmt::format(
      "<h1>{}</h1>\n<p class=\"score\">{} after epoch {}, the best of {}</p>\n<dl>",
      escaped(report.title), score, report.run.best_epoch.value(), report.run.epochs.size());
  for (const auto& [name, value] : report.facts) {
    html += fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", escaped(name), escaped(value));
  }
  return html + "</dl>\n";
}

Chart guesses_against_truths(const Verdicts& verdicts) {
  Series dots = {.name = "test samples", .style = Series::Style::dots, .colour = 1};
  const size_t step = (verdicts.size() + most_dots - 1) / most_dots;
  for (size_t i = 0; i < verdicts.size(); i += step) {
    dots.x.push_back(verdicts[i].truth);
    dots.y.push_back(verdicts[i].guess);
  }
  const auto [least, greatest] = std::ranges::minmax(dots.x);
  return {"Prediction", "true value", {dots, {"exact", {least, greatest}, {least, greatest}}}};
}

std::string charts(const Report& report) {
  const bool is_regression = report.run.preprocessing.task() == TaskKind::regression;
  Series training = {"training"}, test = {.name = "test", .colour = 1}, score = test,
         validation = {"validation"};
  for (const RunEpoch& epoch : report.run.epochs) {
    training.x.push_back(std::ssize(training.x) + 1);
    training.y.push_back(epoch.loss);
    test.y.push_back(epoch.test.loss);
    score.y.push_back(is_regression ? epoch.test.r2 : 100 * epoch.test.accuracy);
    validation.y.push_back(epoch.validation_error);
  }
  test.x = score.x = validation.x = training.x;
  std::string html = to_html(Chart{"Loss", "epoch", {training, test}, true});
  html += to_html(Chart{is_regression ? "R²" : "Accuracy, %", "epoch", {score}, true});
  html += to_html(Chart{"Validation error", "epoch", {validation}, true});
  if (is_regression) html += to_html(guesses_against_truths(report.verdicts));
  return "<div class=\"charts\">\n" + html + "</div>\n";
}

class Confusions {
 public:
  explicit Confusions(const Report& report) : samples_(report.run.preprocessing.classes.size()) {
    for (const Verdict& verdict : report.verdicts) {
      const Pair pair(verdict.truth, verdict.guess);
      ++counts_[pair];
      ++samples_[pair.first];
    }
  }

  int64_t samples(int64_t truth) const { return samples_[truth]; }
  int64_t count(int64_t truth, int64_t guess) const {
    const auto found = counts_.find({truth, guess});
    return found == counts_.end() ? 0 : found->second;
  }

  /// All of them; or of too many, those of the commonest confusions.
  std::set<int64_t> classes_to_show() const {
    std::vector<std::pair<int64_t, Pair>> commonest_first;
    for (const auto& [pair, count] : counts_) {
      if (pair.first != pair.second) commonest_first.emplace_back(-count, pair);
    }
    std::ranges::sort(commonest_first);
    std::set<int64_t> shown;
    for (const auto& [count, pair] : commonest_first) {
      if (std::ssize(shown) + 2 <= most_classes_in_matrix) shown.insert({pair.first, pair.second});
    }
    for (int64_t i = 0; i < std::ssize(samples_) && shown.size() < most_classes_in_matrix; ++i) {
      shown.insert(i);
    }
    return shown;
  }

 private:
  using Pair = std::pair<int64_t, int64_t>;

  std::map<Pair, int64_t> counts_;
  std::vector<int64_t> samples_;
};

std::string matrix_cell(const Confusions& confusions, int64_t truth, int64_t guess) {
  const int64_t count = confusions.count(truth, guess);
  if (count == 0) return "<td></td>";
  // The root keeps rare confusions visible, and the factor keeps the digits readable.
  const double shade = 0.6 * std::sqrt(static_cast<double>(count) / confusions.samples(truth));
  return fmt::format(R"(<td class="c{}" style="--a:{:.2f}">{}</td>)", truth == guess ? 0 : 1, shade,
                     count);
}

std::string confusion_matrix(const Report& report) {
  const Confusions confusions(report);
  const std::set<int64_t> shown = confusions.classes_to_show();
  const auto label = [&](int64_t index) {
    return fmt::format(R"(<th title="{0}"><span>{0}</span></th>)",
                       escaped(report.run.preprocessing.classes[index]));
  };
  std::string head, body;
  bool has_long_name = false;
  for (const int64_t truth : shown) {
    has_long_name |= report.run.preprocessing.classes[truth].size() > 4;
    head += label(truth);
    body += "<tr>" + label(truth);
    for (const int64_t guess : shown) body += matrix_cell(confusions, truth, guess);
    const double right = confusions.count(truth, truth);
    body += fmt::format("<th>{}</th></tr>\n", percent(right / confusions.samples(truth)));
  }
  const std::string which =
      shown.size() == report.run.preprocessing.classes.size()
          ? ""
          : fmt::format(" These are the {} most confused of {} classes.", shown.size(),
                        report.run.preprocessing.classes.size());
  return fmt::format(
      "<h2>Confusion matrix</h2>\n<p>Each row is a true class, and each column a "
      "prediction.{}</p>\n"
      "<div class=\"wide\"><table class=\"matrix\"><thead><tr class=\"{}\"><th></th>{}"
      "<th>correct</th></tr></thead>\n{}</table></div>\n",
      which, has_long_name ? "upright" : "", head, body);
}

std::string mistakes(const Report& report) {
  const auto name = [&](double value) {
    if (report.run.preprocessing.classes.empty()) return fmt::format("{:.6g}", value);
    return escaped(report.run.preprocessing.classes[static_cast<size_t>(value)]);
  };
  std::string items;
  for (const Verdict& verdict : worst_mistakes(report.verdicts, most_mistakes)) {
    const std::string truth = name(verdict.truth);
    std::string source = escaped(report.name_of(verdict.sample)), guess = name(verdict.guess);
    if (report.verdicts.back().output > 0) source += fmt::format(", output {}", verdict.output);
    if (!report.run.preprocessing.classes.empty())
      guess += " (" + percent(verdict.probability) + ")";
    items +=
        report.picture_of
            ? fmt::format(
                  "<figure><img src=\"{}\" alt=\"{}\"><figcaption><b>{}</b><br>"
                  "taken for {}<br><small>{}</small></figcaption></figure>\n",
                  thumbnail_url(report.picture_of(verdict.sample)), source, truth, guess, source)
            : fmt::format("<tr><td>{}</td><td>{}</td><td>{}</td></tr>\n", source, truth, guess);
  }
  const std::string title = "<h2>Worst mistakes</h2>\n";
  if (items.empty()) return title + "<p>There are none in the test set.</p>\n";
  return title + "<p>The test samples with the greatest loss. A wrong label shows up here.</p>\n" +
         (report.picture_of ? "<div class=\"gallery\">\n" + items + "</div>\n"
                            : "<div class=\"wide\"><table><tr><th>Sample</th><th>Truth</th>"
                              "<th>Prediction</th></tr>\n" +
                                  items + "</table></div>\n");
}

}  // namespace

std::string to_html(const Report& report) {
  return fmt::format(
      "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
      "<title>{}</title>\n<style>{}</style>\n</head>\n<body>\n{}{}{}{}</body>\n</html>\n",
      escaped(report.title), report_style, heading(report), charts(report),
      report.run.preprocessing.classes.empty() ? "" : confusion_matrix(report), mistakes(report));
}

}  // namespace ferry::runs
