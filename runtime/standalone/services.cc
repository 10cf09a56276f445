// A library that points to neither of these is rid of their code, and of all that they call.
#include "runtime/standalone/layout.h"
#include "runtime/standalone/pool.h"
#include "runtime/standalone/system.h"

inline void* operator new(size_t /*bytes*/, kerf::standalone::Worker* place) noexcept {
  return place;
}

namespace kerf::standalone {

static_assert(sizeof(Worker) == kAlignment);

// NOLINTBEGIN(readability-identifier-naming)
extern "C" const Threads kerf_threads = {
    .start = [](Worker* place) { (new (place) Worker)->Start(); },
    .stop = [](Worker* worker) { worker->Stop(); },
    .share_out = Worker::ShareOut};

extern "C" const Files kerf_files = {.map = MapFile, .unmap = UnmapFile};
// NOLINTEND(readability-identifier-naming)

}  // namespace kerf::standalone
