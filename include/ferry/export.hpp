#pragma once

// What a library exports is marked. All else in it is hidden.

#define FERRY_EXPORT [[gnu::visibility("default")]]

// For all that lies between them. The mark on a namespace would not do: Clang ignores it for a
// function that is defined in another part of that namespace.
#define FERRY_EXPORT_BEGIN _Pragma("GCC visibility push(default)")
#define FERRY_EXPORT_END _Pragma("GCC visibility pop")
