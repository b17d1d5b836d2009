#include "base/read_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/unique_fd.h"

namespace culvert {

Result<std::string> ReadFile(const std::string& path, std::size_t max_bytes) {
  const std::string action = "cannot read " + path;
  // Without O_NONBLOCK, a pipe in the file's place would hang the control thread.
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) return FailErrno(action, errno);
  if (!S_ISREG(status.st_mode)) return Fail("{}: not a regular file", action);
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size > max_bytes) return Fail("{}: larger than {} bytes", action, max_bytes);

  // One allocation, so that a key leaves no copies behind. The spare byte shows growth.
  std::string content(size + 1, '\0');
  std::size_t filled = 0;
  while (filled < content.size()) {
    const ssize_t count = ::read(file.get(), content.data() + filled, content.size() - filled);
    if (count < 0) return FailErrno(action, errno);
    if (count == 0) {
      content.resize(filled);
      return content;
    }
    filled += static_cast<std::size_t>(count);
  }
  return Fail("{}: it is still being written", action);
}

}  // namespace culvert
