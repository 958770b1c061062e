#include "ferry/ferry.hpp"
