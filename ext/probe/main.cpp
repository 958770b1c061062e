#include "plugins/probe.hpp"

int main(int argc, char** argv) { return ferry::core::probe_main({argv + 1, argv + argc}); }
