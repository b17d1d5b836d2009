#include "xds/local/finished_file.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "base/read_file.h"
#include "base/text.h"
#include "base/unique_fd.h"

namespace culvert::xds {
namespace {

// The kernel grants a read lease only while no process has the file open for writing, and then
// holds new writers back until `file` is closed. Only the file's owner may ask; to others no writer
// shows.
bool HasWriter(const UniqueFd& file) {
  // A writer's arrival is signalled. SIGURG is ignored, where the default would end the process.
  return file && ::fcntl(file.get(), F_SETSIG, SIGURG) == 0 &&
         ::fcntl(file.get(), F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
}

UniqueFd OpenForLease(const std::string& path) {
  return UniqueFd(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

}  // namespace

// Network file systems refuse every lease in the same words, which must not stop all reloading.
FinishedFile::FinishedFile(std::string path, std::size_t max_bytes)
    : path_(std::move(path)),
      max_bytes_(max_bytes),
      detects_writers_(!HasWriter(OpenForLease(path_))) {}

Result<std::string> FinishedFile::Read() const {
  const UniqueFd lease = OpenForLease(path_);
  if (detects_writers_ && HasWriter(lease)) {
    return std::unexpected(Error{path_ + ": it is still open for writing", EAGAIN});
  }
  Result<std::string> text = ReadFile(path_, max_bytes_);
  if (!text || Trim(accepted_).empty()) return text;
  if (Trim(*text).empty()) {
    return Fail("{}: line 1: the file is empty; write `{{}}` for an empty mesh", path_);
  }
  // An editor may drop the last line break, but leaves the rest of a line.
  if (!accepted_.starts_with(*text) || !accepted_.ends_with('\n') || text->ends_with('\n')) {
    return text;
  }
  std::string_view lost = std::string_view(accepted_).substr(text->size());
  if (Trim(TakeUntil(lost, '\n')).empty()) return text;
  return Fail(
      "{}: line {}: the file is cut off in the middle of this line, or lacks a line break after it",
      path_, std::ranges::count(*text, '\n') + 1);
}

}  // namespace culvert::xds
