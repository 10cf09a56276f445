// Windows. It needs no system library but kernel32.
#include <stddef.h>

#include "runtime/standalone/system.h"

// The linker knows kernel32's functions by this.
#ifdef _WIN32
#define KERF_KERNEL32 __declspec(dllimport)
#else
#define KERF_KERNEL32
#endif

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier,misc-use-internal-linkage)
extern "C" {
KERF_KERNEL32 uintptr_t CreateThread(void* security, size_t stack, void* (*run)(void*),
                                     void* argument, uint32_t flags, uint32_t* id);
KERF_KERNEL32 void* CreateEventW(void* security, int is_manual, int is_set, const char16_t* name);
KERF_KERNEL32 int SetEvent(void* event);
KERF_KERNEL32 uint32_t WaitForSingleObject(void* handle, uint32_t milliseconds);
KERF_KERNEL32 int CloseHandle(void* handle);
KERF_KERNEL32 int SwitchToThread();
KERF_KERNEL32 int QueryPerformanceCounter(int64_t* ticks);
KERF_KERNEL32 int QueryPerformanceFrequency(int64_t* ticks);
KERF_KERNEL32 int MultiByteToWideChar(uint32_t code_page, uint32_t flags, const char* text,
                                      int bytes, char16_t* wide, int room);
KERF_KERNEL32 void* CreateFileW(const char16_t* path, uint32_t access, uint32_t sharing,
                                void* security, uint32_t disposition, uint32_t flags, void* model);
KERF_KERNEL32 int GetFileSizeEx(void* file, int64_t* bytes);
KERF_KERNEL32 void* CreateFileMappingW(void* file, void* security, uint32_t protection,
                                       uint32_t high, uint32_t low, const char16_t* name);
KERF_KERNEL32 void* MapViewOfFile(void* mapping, uint32_t access, uint32_t high, uint32_t low,
                                  size_t bytes);
KERF_KERNEL32 int UnmapViewOfFile(const void* memory);

// LLVM calls it before it moves the stack by %rax bytes, since the pages must be touched in order.
// It is a compiler's own function, which a library cannot expect to find.
[[gnu::naked, gnu::used]] void ___chkstk_ms() {
  asm("push %rcx; push %rax; lea 24(%rsp), %rcx\n"
      "1: cmp $4096, %rax; jb 2f\n"
      "sub $4096, %rcx; sub $4096, %rax; test %rcx, (%rcx); jmp 1b\n"
      "2: sub %rax, %rcx; test %rcx, (%rcx); pop %rax; pop %rcx; ret");
}
}
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier,misc-use-internal-linkage)

namespace kerf::standalone {
namespace {

constexpr uint32_t kForever = 0xffffffff, kUtf8 = 65001;
constexpr uint32_t kGenericRead = 0x80000000, kShareReadAndDelete = 5, kOpenExisting = 3;
constexpr uint32_t kPageReadOnly = 2, kMapToRead = 4;

}  // namespace

void Thread::Start(void* (*run)(void*), void* argument) {
  if ((signal_ = CreateEventW(nullptr, 0, 0, nullptr)) == nullptr) return;
  handle_ = CreateThread(nullptr, 0, run, argument, 0, nullptr);
  process_ = handle_ != 0 ? 1 : 0;
  if (process_ == 0) CloseHandle(signal_);
}

void Thread::Join() {
  if (process_ == 0) return;
  WaitForSingleObject(reinterpret_cast<void*>(handle_), kForever);
  CloseHandle(reinterpret_cast<void*>(handle_));
  CloseHandle(signal_);
  process_ = 0;
}

void Thread::Sleep(int* /*word*/, int /*value*/) { WaitForSingleObject(signal_, kForever); }
void Thread::Wake(int* /*word*/) { SetEvent(signal_); }

void Yield() { SwitchToThread(); }

int64_t Nanoseconds() {
  constexpr int64_t kSecond = 1'000'000'000;
  int64_t ticks = 0, rate = 1;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return ticks / rate * kSecond + ticks % rate * kSecond / rate;
}

const unsigned char* MapFile(const char* path, int64_t bytes) {
  const int length = MultiByteToWideChar(kUtf8, 0, path, -1, nullptr, 0);
  if (length <= 0 || length > INT16_MAX) return nullptr;
  auto* const wide = static_cast<char16_t*>(__builtin_alloca(length * sizeof(char16_t)));
  MultiByteToWideChar(kUtf8, 0, path, -1, wide, length);
  void* const file =
      CreateFileW(wide, kGenericRead, kShareReadAndDelete, nullptr, kOpenExisting, 0, nullptr);
  if (reinterpret_cast<intptr_t>(file) == -1) return nullptr;
  int64_t size = 0;
  void* const mapping = GetFileSizeEx(file, &size) != 0 && size == bytes
                            ? CreateFileMappingW(file, nullptr, kPageReadOnly, 0, 0, nullptr)
                            : nullptr;
  CloseHandle(file);
  if (mapping == nullptr) return nullptr;
  const void* const memory = MapViewOfFile(mapping, kMapToRead, 0, 0, 0);
  CloseHandle(mapping);
  return static_cast<const unsigned char*>(memory);
}

void UnmapFile(const unsigned char* memory, int64_t /*bytes*/) { UnmapViewOfFile(memory); }

}  // namespace kerf::standalone
