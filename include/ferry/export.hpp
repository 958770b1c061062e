#pragma once

/// Marks a namespace or a class that a library exports. All else in it is hidden.
#define FERRY_EXPORT [[gnu::visibility("default")]]
