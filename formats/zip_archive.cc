#include "formats/zip_archive.h"

#include <fmt/format.h>
#include <zip.h>

#include <deque>
#include <tuple>

#include "base/limits.h"
#include "formats/checksum.h"
#include "formats/file.h"

namespace kerf::formats {
namespace {

using namespace std::string_view_literals;

using Source = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;
using OpenMember = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

// An archive of no members: its end record alone. libzip declines to write one.
constexpr std::string_view kEmptyArchive = "PK\5\6\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"sv;

Source BufferSource(const void* data, size_t size) {
  return {zip_source_buffer_create(data, size, /*freep=*/0, nullptr), zip_source_free};
}

// The archive shares the source. Returns null on failure.
zip* Open(const Source& source, int flags) {
  zip* archive = zip_open_from_source(source.get(), flags, nullptr);
  if (archive != nullptr) zip_source_keep(source.get());
  return archive;
}

[[noreturn]] void ThrowDamaged(const std::string& name, std::string_view cause) {
  throw Error(fmt::format("Its member \"{}\" is damaged ({}).", name, cause));
}

void CheckWritten(bool succeeded) {
  if (!succeeded) throw Error("Out of memory while building a zip archive.");
}

// Where libzip writes an archive. While it copies a member its writes are only counted, and the
// archive then shares the member's bytes.
struct Output {
  FileImage image;
  size_t position = 0;
  bool is_in_member = false;
  bool has_strayed = false;  // Whether it has written more or less for a member than its content.
};

// Where libzip reads a member.
struct Input {
  const FileImage* content;
  Output* output;
  size_t start = 0, position = 0;  // In the archive, and in the content.
};

int64_t ReportSize(void* data, size_t size) {
  auto* const status = static_cast<zip_stat_t*>(data);
  status->size = size;
  status->valid |= ZIP_STAT_SIZE;
  return sizeof *status;
}

int64_t ReportError(void* data, uint64_t length) {
  const zip_error_t error = {.zip_err = ZIP_ER_MEMORY};
  return zip_error_to_data(&error, data, length);
}

int64_t ServeOutput(void* state, void* data, uint64_t length, zip_source_cmd_t command) try {
  auto& [image, position, is_in_member, has_strayed] = *static_cast<Output*>(state);
  switch (command) {
    case ZIP_SOURCE_SUPPORTS:
      return ZIP_SOURCE_SUPPORTS_WRITABLE;
    case ZIP_SOURCE_ERROR:
      return ReportError(data, length);
    case ZIP_SOURCE_STAT:
      return ReportSize(data, 0);
    case ZIP_SOURCE_WRITE:
      if (!is_in_member) image.Write(position, {static_cast<const char*>(data), length});
      position += length;
      return static_cast<int64_t>(length);
    case ZIP_SOURCE_SEEK_WRITE: {
      const int64_t target =
          zip_source_seek_compute_offset(position, image.size(), data, length, nullptr);
      position = target;
      return std::min<int64_t>(target, 0);
    }
    case ZIP_SOURCE_TELL_WRITE:
      return static_cast<int64_t>(position);
    default:
      return 0;
  }
} catch (const std::bad_alloc&) {
  return -1;
}

int64_t ServeInput(void* state, void* data, uint64_t length, zip_source_cmd_t command) try {
  auto& [content, output, start, position] = *static_cast<Input*>(state);
  switch (command) {
    case ZIP_SOURCE_SUPPORTS:
      return ZIP_SOURCE_SUPPORTS_READABLE;
    case ZIP_SOURCE_ERROR:
      return ReportError(data, length);
    case ZIP_SOURCE_STAT:
      return ReportSize(data, content->size());
    case ZIP_SOURCE_OPEN:
      start = output->position;
      output->image.Share(start, *content);
      output->is_in_member = true;
      return 0;
    case ZIP_SOURCE_READ:
      length = std::min(length, content->size() - position);
      content->Read(position, {static_cast<char*>(data), length});
      position += length;
      return static_cast<int64_t>(length);
    case ZIP_SOURCE_CLOSE:
      output->is_in_member = false;
      output->has_strayed |= output->position != start + content->size();
      return 0;
    default:
      return 0;
  }
} catch (const std::bad_alloc&) {
  return -1;
}

uint32_t Checksum(const Array& bytes) {
  constexpr int64_t kBlock = 4 << 20;
  uint32_t sum = 0;
  for (int64_t start = 0; start < bytes.size(); start += kBlock) {
    const Array block = bytes.Rows(start, std::min(start + kBlock, bytes.size()));
    sum = Crc32(AsText(block), sum);
    Evict(block);
  }
  return sum;
}

}  // namespace

bool IsZip(std::string_view bytes) { return bytes.starts_with("PK"); }

ZipReader::ZipReader(Array bytes)
    : bytes_(std::move(bytes)),
      source_(BufferSource(bytes_.bytes(), bytes_.byte_size())),
      archive_(Open(source_, ZIP_RDONLY), zip_discard) {
  if (!archive_) {
    throw Error("It is a zip archive that is truncated or damaged. Copy or download it again.");
  }
  // Members may overlap, so it is their sum that counts.
  uint64_t unpacked = 0;
  zip_stat_t status;
  for (uint64_t i = 0; zip_stat_index(archive_.get(), i, 0, &status) == 0; ++i) {
    limits::CheckExpansion(bytes_.byte_size(), status.size);
    limits::CheckExpansion(bytes_.byte_size(), unpacked += status.size);
  }
}

std::vector<std::string> ZipReader::Names() const {
  std::vector<std::string> names;
  for (int64_t i = 0; i < zip_get_num_entries(archive_.get(), 0); ++i) {
    if (const char* name = zip_get_name(archive_.get(), i, 0)) names.emplace_back(name);
  }
  return names;
}

bool ZipReader::Has(const std::string& name) const {
  return zip_name_locate(archive_.get(), name.c_str(), 0) >= 0;
}

Array ZipReader::Read(const std::string& name) const {
  zip_stat_t status;
  if (zip_stat(archive_.get(), name.c_str(), 0, &status) != 0) {
    throw Error(fmt::format("The archive has no member \"{}\".", name));
  }
  const OpenMember member(zip_fopen_index(archive_.get(), status.index, 0), zip_fclose);
  if (!member) ThrowDamaged(name, zip_strerror(archive_.get()));
  Array content = Array::Uninitialized({static_cast<int64_t>(status.size)}, DType::kUInt8);
  // Each block is checksummed while it is in cache. libzip reports the result at the end.
  constexpr int64_t kBlock = 256 << 10;
  for (int64_t done = 0; done < content.size();) {
    const int64_t count =
        zip_fread(member.get(), content.bytes() + done, std::min(kBlock, content.size() - done));
    if (count <= 0) ThrowDamaged(name, count < 0 ? zip_file_strerror(member.get()) : "too short");
    done += count;
  }
  if (char extra = 0; const int64_t count = zip_fread(member.get(), &extra, 1)) {
    ThrowDamaged(name, count < 0 ? zip_file_strerror(member.get()) : "too long");
  }
  return content;
}

// libzip does not say where a member starts, but reading its first byte leaves the source there.
// The checksum confirms the place. Whatever is amiss, Read will name.
Array ZipReader::View(const std::string& name) const {
  zip_stat_t status;
  if (zip_stat(archive_.get(), name.c_str(), 0, &status) != 0) return Read(name);
  const OpenMember member(zip_fopen_index(archive_.get(), status.index, 0), zip_fclose);
  char first = 0;
  if (status.comp_method != ZIP_CM_STORE || !member || zip_fread(member.get(), &first, 1) != 1) {
    return Read(name);
  }
  const int64_t start = zip_source_tell(source_.get()) - 1;
  if (start < 0 || std::cmp_greater(status.size, bytes_.size() - start)) return Read(name);
  const Array view = bytes_.Rows(start, start + static_cast<int64_t>(status.size));
  return Checksum(view) == status.crc ? view : Read(name);
}

FileImage EncodeZip(const std::vector<ZipMember>& members) {
  if (members.empty()) return FileImage(kEmptyArchive);
  Output output;
  std::deque<Input> inputs;
  const Source sink(zip_source_function_create(ServeOutput, &output, nullptr), zip_source_free);
  std::unique_ptr<zip, decltype(&zip_discard)> archive(Open(sink, ZIP_TRUNCATE), zip_discard);
  CheckWritten(archive != nullptr);
  for (const auto& [name, content] : members) {
    inputs.push_back({&content, &output});
    const Source source(zip_source_function_create(ServeInput, &inputs.back(), nullptr),
                        zip_source_free);
    const int64_t index = zip_file_add(archive.get(), name.c_str(), source.get(), 0);
    CheckWritten(index >= 0);
    zip_source_keep(source.get());
    CheckWritten(zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
  }
  CheckWritten(zip_close(archive.get()) == 0);
  std::ignore = archive.release();  // Closing has freed it.
  if (output.has_strayed) throw Error("libzip did not store a member as it is.");
  return std::move(output.image);
}

}  // namespace kerf::formats
