#pragma once

// A vendor's library may abort or hang, so it is first tried in a child process, lib/ferry/probe,
// which hands it to the extension's `examine`.

#include <map>
#include <string>
#include <vector>

#include "plugins/extension.hpp"

namespace ferry::core {

using Facts = std::map<std::string, std::string>;

/// A fault in an install, with its own remedy. The reason is a clause and the fix a sentence.
class FERRY_EXPORT Unfit : public DeviceError {
 public:
  Unfit(const std::string& reason, std::string remedy)
      : DeviceError(reason), fix(std::move(remedy)) {}
  std::string fix;
};

/// The child's side. What it notes reaches the parent at once, and so survives a crash.
class Examination {
 public:
  /// The library to examine.
  std::string file;
  /// Whatever else the verdict depends on, as the parent gave it.
  Facts given;
  Facts noted;

  /// The fact "version" goes into the status.
  void note(const std::string& name, const std::string& value);
  /// Completes "it crashed while ...".
  void begin(const std::string& activity) { note("activity", activity); }
  /// Fails it, unless an exception later gives a better reason.
  void reject(const Unfit& fault);
};

struct Verdict {
  ExtensionStatus status;
  Facts facts;
};

/// Examines one library. A pass is remembered on disk, for this host, as long as no file that was
/// loaded has changed; a failure never is, because its cause may be repaired anywhere.
Verdict probe(std::string_view extension, const std::string& file, const Facts& given = {});

/// The verdict on the first of the files that passes, or else on the first. There must be one.
Verdict first_fit(std::string_view extension, const std::vector<std::string>& files,
                  const Facts& given = {});

/// Turns a pass into a failure, for a fault that shows only in this process.
void reject(ExtensionStatus& status, const Error& fault);

/// From now on every install is examined, even after one has passed, and no earlier pass is
/// trusted. It is for `ferry doctor`, and comes before the first use of any extension.
void probe_thoroughly();

/// Is this the probe's child, where a library may simply be loaded?
bool is_probe_process();

/// The whole of the probe program.
int probe_main(const std::vector<std::string>& arguments);

}  // namespace ferry::core
