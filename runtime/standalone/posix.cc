// Linux and macOS.
#include <stddef.h>

#include "runtime/standalone/system.h"

// NOLINTBEGIN(readability-identifier-naming,google-runtime-int)
extern "C" {
int pthread_create(uintptr_t* thread, const void* attributes, void* (*run)(void*), void* argument);
int pthread_join(uintptr_t thread, void** result);
int pthread_sigmask(int how, const uint64_t* set, uint64_t* before);
int sched_yield();
int getpid();
int clock_gettime(int clock, int64_t* seconds_and_nanoseconds);
int open(const char* path, int flags, ...);
int close(int file);
int64_t lseek(int file, int64_t offset, int whence);
void* mmap(void* address, size_t bytes, int protection, int flags, int file, int64_t offset);
int munmap(void* address, size_t bytes);
#ifdef __APPLE__
void* dispatch_semaphore_create(intptr_t count);
intptr_t dispatch_semaphore_wait(void* semaphore, uint64_t deadline);
intptr_t dispatch_semaphore_signal(void* semaphore);
void dispatch_release(void* object);
#else
long syscall(long number, ...);
#endif
}
// NOLINTEND(readability-identifier-naming,google-runtime-int)

namespace kerf::standalone {
namespace {

constexpr int kSignalSetWords = 16, kSeekFromEnd = 2, kMapReadable = 1, kMapPrivate = 2;
#ifdef __APPLE__
constexpr int kSetSignalMask = 3, kMonotonicClock = 6, kCloseOnExec = 0x1000000;
#else
constexpr int kSetSignalMask = 2, kMonotonicClock = 1, kCloseOnExec = 0x80000;
constexpr int kFutexWait = 128, kFutexWake = 129;
#ifdef __x86_64__
constexpr int kFutexCall = 202;
#else
constexpr int kFutexCall = 98;
#endif
#endif

}  // namespace

void Thread::Start(void* (*run)(void*), void* argument) {
#ifdef __APPLE__
  if ((signal_ = dispatch_semaphore_create(0)) == nullptr) return;
#endif
  const uint64_t all[kSignalSetWords] = {~uint64_t{0}};
  uint64_t before[kSignalSetWords];
  pthread_sigmask(kSetSignalMask, all, before);
  if (pthread_create(&handle_, nullptr, run, argument) == 0) process_ = getpid();
  pthread_sigmask(kSetSignalMask, before, nullptr);
#ifdef __APPLE__
  if (process_ != getpid()) dispatch_release(signal_);
#endif
}

void Thread::Join() {
  if (process_ != getpid()) return;
  pthread_join(handle_, nullptr);
  process_ = 0;
#ifdef __APPLE__
  dispatch_release(signal_);
#endif
}

#ifdef __APPLE__
void Thread::Sleep(int* /*word*/, int /*value*/) { dispatch_semaphore_wait(signal_, ~uint64_t{0}); }

void Thread::Wake(int* /*word*/) {
  if (process_ == getpid()) dispatch_semaphore_signal(signal_);
}
#else
// NOLINTBEGIN(readability-convert-member-functions-to-static): other systems need the members.
void Thread::Sleep(int* word, int value) { syscall(kFutexCall, word, kFutexWait, value, nullptr); }
void Thread::Wake(int* word) { syscall(kFutexCall, word, kFutexWake, 1); }
// NOLINTEND(readability-convert-member-functions-to-static)
#endif

void Yield() { sched_yield(); }

int64_t Nanoseconds() {
  int64_t time[2];
  clock_gettime(kMonotonicClock, time);
  return time[0] * 1'000'000'000 + time[1];
}

const unsigned char* MapFile(const char* path, int64_t bytes) {
  const int file = open(path, kCloseOnExec);
  if (file < 0) return nullptr;
  void* memory = nullptr;
  if (lseek(file, 0, kSeekFromEnd) == bytes)
    memory = mmap(nullptr, bytes, kMapReadable, kMapPrivate, file, 0);
  close(file);
  return reinterpret_cast<intptr_t>(memory) == -1 ? nullptr : static_cast<unsigned char*>(memory);
}

void UnmapFile(const unsigned char* memory, int64_t bytes) {
  munmap(const_cast<unsigned char*>(memory), bytes);
}

}  // namespace kerf::standalone
