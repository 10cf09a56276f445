// Marks what libkerf exports. Everything else is hidden, and free to change.
#pragma once

#define KERF_API __attribute__((visibility("default")))
