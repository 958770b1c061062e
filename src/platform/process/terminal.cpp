#include "platform/process/terminal.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include "platform/environment.hpp"

namespace ferry::core {

bool stderr_is_terminal() { return ::isatty(STDERR_FILENO) != 0 && environment("TERM") != "dumb"; }

bool stdin_is_terminal() { return ::isatty(STDIN_FILENO) != 0; }
bool stdout_is_terminal() { return ::isatty(STDOUT_FILENO) != 0; }

int terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace ferry::core
