// The little that a library needs of an operating system. posix.cc and windows.cc each implement
// it, and declare what they call, so that they compile with no system's headers.
#pragma once

#include <stdint.h>

namespace kerf::standalone {

class Thread {
 public:
  // The thread takes no signals. If the system refuses one, the other methods do nothing.
  void Start(void* (*run)(void*), void* argument);
  // A forked child has none of its parent's threads, and waits for none.
  void Join();

  // On the thread: returns after a Wake or if the word does not hold the value, and perhaps sooner.
  void Sleep(int* word, int value);
  void Wake(int* word);

 private:
  uintptr_t handle_ = 0;
  [[maybe_unused]] void* signal_ = nullptr;
  int process_ = 0;  // The one that has the thread, if any has.
};

void Yield();
int64_t Nanoseconds();

// Null unless the file can be read, and has so many bytes.
const unsigned char* MapFile(const char* path, int64_t bytes);
void UnmapFile(const unsigned char* memory, int64_t bytes);

}  // namespace kerf::standalone
