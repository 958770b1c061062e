#include "plugins/probe.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "base/disk_cache.hpp"
#include "platform/child_process.hpp"
#include "platform/environment.hpp"
#include "platform/files.hpp"
#include "platform/machine/identity.hpp"
#include "platform/process/signals.hpp"
#include "platform/shared_library.hpp"

namespace ferry::core {
namespace {

/// A fact with this before a path says how that file stood.
constexpr std::string_view stamp_prefix = "stamp ";
constexpr const char* reinstall = "Reinstall it, or remove it so that another copy is used.";

std::atomic<bool> thorough = false;
bool in_child = false;

/// The child writes each fact as its name and its value, both ended by a zero byte.
Facts parse_facts(const std::string& answer) {
  Facts facts;
  std::istringstream stream(answer);
  for (std::string name, value;
       std::getline(stream, name, '\0') && std::getline(stream, value, '\0');) {
    facts[name] = value;
  }
  return facts;
}

/// The folders are there because a new file in one may be loaded in place of an old one.
void note_stamps(Examination& examination) {
  std::vector<std::string> paths = mapped_libraries();
  for (const std::string& folder : environment_paths("LD_LIBRARY_PATH")) paths.push_back(folder);
  paths.insert(
      paths.end(),
      {examination.file, std::filesystem::path(examination.file).parent_path(), loader_cache_file});
  for (const std::string& path : paths) {
    examination.note(std::string(stamp_prefix) + path, file_stamp(path));
  }
}

bool stamps_hold(const Facts& facts) {
  return std::all_of(facts.begin(), facts.end(), [](const auto& fact) {
    return !fact.first.starts_with(stamp_prefix) ||
           file_stamp(fact.first.substr(stamp_prefix.size())) == fact.second;
  });
}

std::chrono::milliseconds time_limit() {
  const double asked = std::strtod(environment("FERRY_PROBE_TIMEOUT").c_str(), nullptr);
  return std::chrono::milliseconds(
      static_cast<int>(1000 * (asked > 0 ? std::min(asked, 3600.0) : 20)));
}

/// ", saying ..." with the end of what was printed, on one line.
std::string last_words(const std::string& printed) {
  constexpr size_t most = 300;
  std::string words = printed.substr(printed.size() - std::min(printed.size(), most));
  std::replace_if(
      words.begin(), words.end(), [](unsigned char c) { return c < ' '; }, ' ');
  words.erase(words.find_last_not_of(' ') + 1);
  return words.empty() ? "" : fmt::format(", saying \"{}\"", words);
}

/// Why a child that gave no reason of its own did not pass.
Unfit cause_of_death(const ChildResult& child, const std::string& activity) {
  const std::string when = fmt::format("while {}{}", activity, last_words(child.printed));
  if (child.timed_out) {
    return {
        fmt::format("it hung: there was no answer in {} s {}", time_limit().count() / 1000.0, when),
        "If the machine is only slow, set FERRY_PROBE_TIMEOUT to more seconds. Otherwise "
        "reinstall it, or restart the machine to reset the GPU's driver."};
  }
  if (child.signal != 0) {
    return {fmt::format("it crashed ({}) {}", signal_description(child.signal), when), reinstall};
  }
  return {fmt::format("it ended the process (exit code {}) {}", child.exit_code, when), reinstall};
}

Verdict verdict_from(const std::string& file, Facts facts) {
  return {{.functional = true, .path = file, .version = facts["version"]}, facts};
}

}  // namespace

void Examination::note(const std::string& name, const std::string& value) {
  noted[name] = value;
  answer_parent(name, value);
}

void Examination::reject(const Unfit& fault) {
  note("reason", fault.what());
  note("fix", fault.fix);
}

void reject(ExtensionStatus& status, const Error& fault) {
  const auto* unfit = dynamic_cast<const Unfit*>(&fault);
  const std::string reason = fault.what();
  status.functional = false;
  status.reason = reason.find(status.path) != reason.npos ? reason : status.path + ": " + reason;
  status.fix = unfit != nullptr ? unfit->fix : reinstall;
}

Verdict probe(std::string_view extension, const std::string& file, const Facts& given) {
  std::vector<std::string> command = {module_folder() / "probe", std::string(extension), file};
  for (const auto& [name, value] : given) command.insert(command.end(), {name, value});
  // Machines may share a cache, as in a cluster's home folders, but not their files or their GPUs.
  const std::string key = fmt::format("{}\n{}\n{}\n{}", host_name(), fmt::join(command, "\n"),
                                      environment("LD_LIBRARY_PATH"), environment("LD_PRELOAD"));
  if (const auto answer = read_cache("probes", key); answer && !thorough) {
    const Facts facts = parse_facts(*answer);
    if (facts.contains("finished") && stamps_hold(facts)) return verdict_from(file, facts);
  }

  ChildResult child;
  try {
    child = run_child(command, time_limit());
  } catch (const Error& error) {
    return {{.path = file,
             .reason = error.what(),
             .fix = "Install the library and its lib/ferry folder from one build of ferry."}};
  }
  Verdict verdict = verdict_from(file, parse_facts(child.answer));
  Facts& facts = verdict.facts;
  facts.try_emplace("activity", "the probe was starting");
  if (facts.contains("reason")) {
    reject(verdict.status, Unfit(facts["reason"], facts["fix"]));
  } else if (!facts.contains("finished") || child.signal != 0) {
    reject(verdict.status, cause_of_death(child, facts["activity"]));
  }
  // A failure must also undo an earlier pass, or other programs would go on trusting that.
  if (verdict.status.functional || thorough) {
    write_cache("probes", key, verdict.status.functional ? child.answer : "");
  }
  return verdict;
}

Verdict first_fit(std::string_view extension, const std::vector<std::string>& files,
                  const Facts& given) {
  const auto passed = [](const Verdict& verdict) { return verdict.status.functional; };
  std::vector<Verdict> verdicts;
  for (const std::string& file : files) {
    verdicts.push_back(probe(extension, file, given));
    if (passed(verdicts.back()) && !thorough) break;
  }
  auto best = std::find_if(verdicts.begin(), verdicts.end(), passed);
  if (best == verdicts.end()) best = verdicts.begin();
  for (const Verdict& other : verdicts) {
    if (&other == &*best) continue;
    best->status.others.push_back(
        {other.status.path, other.status.version,
         passed(other) ? "it passes too, but comes later in the search" : other.status.reason});
  }
  return *best;
}

void probe_thoroughly() { thorough = true; }

bool is_probe_process() { return in_child; }

int probe_main(const std::vector<std::string>& arguments) {
  if (arguments.size() < 2 || arguments.size() % 2 != 0) {
    std::fputs("ferry runs this program to try out a library. Run `ferry doctor` instead.\n",
               stderr);
    return 2;
  }
  in_child = true;
  // A crash is an expected answer, and a hang must not outlive the parent.
  become_expendable();

  Examination examination{arguments[1]};
  for (size_t i = 2; i < arguments.size(); i += 2)
    examination.given[arguments[i]] = arguments[i + 1];
  try {
    examination.begin("being loaded");
    extension_named(arguments[0]).examine(examination);
    note_stamps(examination);
    examination.note("finished", "yes");
    examination.begin("the process was exiting");
  } catch (const Unfit& fault) {
    examination.reject(fault);
  } catch (const std::exception& error) {
    examination.reject({error.what(), reinstall});
  }
  return 0;
}

}  // namespace ferry::core
