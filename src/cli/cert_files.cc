#include "cli/cert_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <list>

#include "base/pinned.h"
#include "base/unique_fd.h"

namespace culvert::cli {
namespace {

// A file under a temporary name beside its final one. It is removed unless it has been published.
class StagedFile : Pinned {
 public:
  explicit StagedFile(const FileToWrite& file) : file_(file), target_(file.path) {}
  ~StagedFile() {
    if (!temporary_.empty()) ::unlink(temporary_.c_str());
  }

  [[nodiscard]] Result<> Write() {
    struct stat old{};
    if (replaces()) {
      std::error_code error;
      target_ = std::filesystem::canonical(target_, error);
      if (error) return Failed(error.value());
      if (::stat(target_.c_str(), &old) != 0) return Failed(errno);
    }
    std::string name = target_.string() + ".XXXXXX";
    const UniqueFd fd(::mkostemp(name.data(), O_CLOEXEC));  // Its mode is 0600.
    if (!fd) return Failed(errno);
    temporary_ = std::move(name);
    for (std::string_view rest = file_.content; !rest.empty();) {
      const ssize_t count = ::write(fd.get(), rest.data(), rest.size());
      if (count < 0) return Failed(errno);
      rest.remove_prefix(static_cast<std::size_t>(count));
    }
    if (replaces() && ::fchown(fd.get(), old.st_uid, old.st_gid) != 0) return Failed(errno);
    const mode_t mode = replaces() ? old.st_mode & ACCESSPERMS : 0644;
    if (file_.kind != FileToWrite::Kind::kNewKey && ::fchmod(fd.get(), mode) != 0) {
      return Failed(errno);
    }
    return ::fsync(fd.get()) == 0 ? Result<>() : Failed(errno);
  }

  [[nodiscard]] Result<> Publish() {
    // Unlike rename(), link() never replaces a file.
    const auto publish = replaces() ? ::rename : ::link;
    if (publish(temporary_.c_str(), target_.c_str()) != 0) {
      if (errno != EEXIST) return Failed(errno);
      return Fail("{} exists, and is never overwritten; choose another name, or renew a leaf",
                  file_.path);
    }
    if (replaces()) temporary_.clear();
    created_ = !replaces();
    return {};
  }

  void Withdraw() const {
    if (created_) ::unlink(target_.c_str());
  }

 private:
  [[nodiscard]] bool replaces() const { return file_.kind == FileToWrite::Kind::kReplacement; }
  [[nodiscard]] Result<> Failed(int code) const {
    return FailErrno("cannot write " + file_.path, code);
  }

  const FileToWrite& file_;
  std::filesystem::path target_;
  std::string temporary_;
  bool created_ = false;
};

}  // namespace

Result<> WriteFiles(std::span<const FileToWrite> files) {
  std::list<StagedFile> staged;
  for (const FileToWrite& file : files) {
    if (Result<> written = staged.emplace_back(file).Write(); !written) return written;
  }
  for (StagedFile& file : staged) {
    if (Result<> published = file.Publish(); !published) {
      for (const StagedFile& each : staged) each.Withdraw();
      return published;
    }
  }
  return {};
}

}  // namespace culvert::cli
