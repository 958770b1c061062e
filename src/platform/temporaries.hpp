#pragma once

// The hidden files that `replace_file` writes before it renames them. A writer holds a lock on its
// own, which the system drops however the process ends, so one without a lock is abandoned.

#include <filesystem>

namespace ferry::core {

/// Makes one in the folder, and gives its descriptor and `path`; or -1, with errno set.
int open_temporary(const std::filesystem::path& folder, unsigned mode, std::filesystem::path& path);

/// Those that it may not read or remove stay.
void remove_abandoned_temporaries(const std::filesystem::path& folder);

}  // namespace ferry::core
