#include "base/read_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/unique_fd.h"

namespace culvert {

Result<std::string> ReadFilePrefix(const std::string& path, std::size_t max_bytes) {
  constexpr std::size_t kFirstReadBytes = 4096;
  const std::string action = "cannot read " + path;
  // Without O_NONBLOCK, opening a FIFO would wait for a writer.
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) return FailErrno(action, errno);
  if (!S_ISREG(status.st_mode)) return Fail("{}: not a regular file", action);

  std::string content;
  std::size_t filled = 0;
  while (filled < max_bytes) {
    if (filled == content.size()) {
      // A string that grew by itself would free its old buffer without wiping it.
      std::string larger(std::min(std::max(2 * filled, kFirstReadBytes), max_bytes), '\0');
      content.copy(larger.data(), filled);
      ::explicit_bzero(content.data(), filled);
      content.swap(larger);
    }
    const ssize_t count = ::read(file.get(), &content[filled], content.size() - filled);
    if (count == 0) break;
    if (count < 0) {
      ::explicit_bzero(content.data(), filled);
      return FailErrno(action, errno);
    }
    filled += static_cast<std::size_t>(count);
  }
  content.resize(filled);
  return content;
}

Result<std::string> ReadFile(const std::string& path, std::size_t max_bytes) {
  Result<std::string> content = ReadFilePrefix(path, max_bytes + 1);
  if (!content || content->size() <= max_bytes) return content;
  ::explicit_bzero(content->data(), content->size());
  return Fail("cannot read {}: larger than {} bytes", path, max_bytes);
}

}  // namespace culvert
