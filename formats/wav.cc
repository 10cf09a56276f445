#include "kerf/formats/wav.h"

#include <fmt/format.h>
#include <sndfile.h>

#include <cstring>
#include <memory>

#include "base/limits.h"
#include "formats/descriptor.h"
#include "formats/file.h"

namespace kerf {
namespace {

using SoundFile = std::unique_ptr<SNDFILE, int (*)(SNDFILE*)>;

// libsndfile would read what there is. A program that writes to a pipe declares a huge size, and
// some count a header too many.
void CheckIsWhole(std::string_view bytes) {
  constexpr uint32_t kUnknownSize = 0x7fff0000, kSlack = 64;
  uint32_t declared = 0;
  if (bytes.size() < 8 || !bytes.starts_with("RIFF")) return;
  std::memcpy(&declared, &bytes[4], sizeof declared);
  if (declared >= kUnknownSize || declared <= bytes.size() + kSlack) return;
  throw Error(fmt::format("It is cut short, at {} of {} bytes. Copy or record it again.",
                          bytes.size(), declared + 8));
}

}  // namespace

Sound LoadWav(const std::string& path) {
  const auto read = [&](const Array& bytes) {
    CheckIsWhole(formats::AsText(bytes));
    SF_INFO info = {};
    const SoundFile file(sf_open(path.c_str(), SFM_READ, &info), sf_close);
    if (!file)
      throw Error(fmt::format("It is damaged, or is no WAV file. {}", sf_strerror(nullptr)));
    const auto frames = std::min<uint64_t>(info.frames, limits::kElements / info.channels);
    limits::CheckExpansion(bytes.byte_size(), frames * info.channels * sizeof(float));
    Array samples = Array::Uninitialized({info.frames, info.channels});
    const sf_count_t count = sf_readf_float(file.get(), samples.data<float>(), info.frames);
    if (count == 0) throw Error("It has no samples.");
    return Sound{samples.Rows(0, count), info.samplerate};
  };
  return formats::ParseFile(path, read, formats::ReadPlainFile);
}

void SaveWav(const std::string& path, const Sound& sound) {
  const Array samples = sound.samples.AsType(DType::kFloat32);
  if (samples.rank() != 2 || sound.sample_rate < 1 || sound.sample_rate > INT32_MAX) {
    throw Error(fmt::format(
        "Cannot write \"{}\". A sound needs samples of shape (frames, channels), and a rate.",
        path));
  }
  const formats::Descriptor scratch = formats::OpenScratchFile(path);
  SF_INFO info = {.samplerate = static_cast<int>(sound.sample_rate),
                  .channels = static_cast<int>(samples.shape()[1]),
                  .format = SF_FORMAT_WAV | SF_FORMAT_FLOAT};
  SoundFile file(sf_open_fd(scratch.get(), SFM_WRITE, &info, /*close_desc=*/0), sf_close);
  const int64_t frames = samples.shape()[0];
  if (!file || sf_writef_float(file.get(), samples.data<float>(), frames) != frames)
    throw Error(fmt::format("Cannot write \"{}\". {}", path, sf_strerror(file.get())));
  file.reset();
  formats::ReplaceFile(path,
                       [&](const formats::Sink& sink) { formats::SendFile(scratch, path, sink); });
}

}  // namespace kerf
