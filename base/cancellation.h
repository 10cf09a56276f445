// Lets a program give up a compile, which takes seconds for a large model.
#pragma once

#include "kerf/base/api.h"

namespace kerf {

// From now on, any thread that compiles calls `check` often, so it must be quick. To cancel the
// compile it throws something that is no std::exception, which comes out of the call that needed
// the program. The model is left as it was. Null removes the check.
KERF_API void SetCancellationCheck(void (*check)());

// Internal. Runs the check, if there is one and this thread has not paused it.
void CheckCancellation();

// Internal. For work that would leave variables half assigned if it were cancelled.
class CancellationPause {
 public:
  CancellationPause();
  CancellationPause(const CancellationPause&) = delete;
  CancellationPause& operator=(const CancellationPause&) = delete;
  ~CancellationPause();
};

}  // namespace kerf
