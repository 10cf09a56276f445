// Whole files in and out of memory. A file's bytes are held as a uint8 Array.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "kerf/base/array.h"
#include "kerf/base/error.h"

namespace kerf::formats {

class Descriptor;

bool Exists(const std::string& path);

// Calls `visit` for each file at any depth that is not hidden, with its ending in lower case, until
// that returns false.
void VisitFiles(
    const std::string& folder,
    const std::function<bool(const std::string& path, const std::string& ending)>& visit);

// Maps a large file where it can. Writes to the array never reach the file.
Array ReadFile(const std::string& path);

// For a name that another file gave. A pipe or a device might never end.
Array ReadPlainFile(const std::string& path);

// Lets the system take back the memory of a part of a mapped file, which has been read and has not
// been written to. It is read again if it is used again. Any other array is left alone.
void Evict(const Array& part);

// A FileContent gives a file's bytes to a Sink, piece after piece, so that they need never be
// together in memory.
using Sink = std::function<void(std::string_view)>;
using FileContent = std::function<void(const Sink&)>;

// The bytes must outlive the result.
inline FileContent ContentOf(std::string_view bytes) {
  return [bytes](const Sink& sink) { sink(bytes); };
}

// Writes a file beside `path` and renames it, so that a failure leaves what was there before. The
// owner, the group and the permissions stay. Where no new file can take the old one's place with
// them, as at a mount point, the old one is written over.
void ReplaceFile(const std::string& path, std::string_view content);
void ReplaceFile(const std::string& path, const FileContent& content);

// The same for files that belong together: none is renamed until all are written.
struct NewFile {
  std::string path;
  FileContent content;
};
void ReplaceFiles(const std::vector<NewFile>& files);

// An empty file without a name, for reading and writing. It is on the disk that `path` will be on,
// if it can be, since the folder for temporary files may be in memory.
Descriptor OpenScratchFile(const std::string& path);

// Gives all of an open file to `sink`, a block at a time. An Error says that `path` is not written.
void SendFile(const Descriptor& file, const std::string& path, const Sink& sink);

// Throws what ReplaceFile would if `path` cannot be written. It is for calling before long work.
void CheckReplaceable(const std::string& path);

// Makes the folders that `path` is in, as far as they are missing.
void CreateFolderOf(const std::string& path);

// Removes what ReplaceFile left in `folder` when its process was killed, as it can on NFS.
void RemoveUnfinishedFiles(const std::string& folder);

// A copy of the text.
Array AsBytes(std::string_view text);

inline std::string_view AsText(const Array& array) {
  return {reinterpret_cast<const char*>(array.bytes()), array.byte_size()};
}

// Returns parse(the file's bytes), and puts the file's name before any error.
template <typename Parser>
auto ParseFile(const std::string& path, Parser parse,
               Array (*read)(const std::string&) = ReadFile) {
  const Array bytes = read(path);
  try {
    return parse(bytes);
  } catch (const Error& error) {
    throw Error("Cannot read \"" + path + "\". " + error.what());
  }
}

}  // namespace kerf::formats
