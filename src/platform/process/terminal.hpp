#pragma once

namespace ferry::core {

/// Is stderr a terminal on which a line can be erased and drawn again?
bool stderr_is_terminal();

bool stdin_is_terminal();
bool stdout_is_terminal();

/// The width of stderr's terminal, or 80 if it is not known.
int terminal_columns();

}  // namespace ferry::core
