// How culvert processes find each other: each listens on a socket of its own in one directory.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/pinned.h"
#include "base/unique_fd.h"
#include "handover/unix_transport.h"

namespace culvert::handover {

struct SocketDirectory {
  std::string path;
  Duration reply_timeout{};  // It applies to each transport that is made there.
};

// This is the process's own socket. Destroying it removes it from the directory.
class HandoverListener : Pinned {
 public:
  [[nodiscard]] static Result<std::unique_ptr<HandoverListener>> Open(const std::string& directory);
  ~HandoverListener();

  // Blocks. It fails with EINVAL after Close().
  [[nodiscard]] Result<UnixTransport> Accept(Duration reply_timeout) const;
  // Any thread may call it.
  void Close() const;
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  HandoverListener(UniqueFd directory, std::string name, UniqueFd socket);

  UniqueFd directory_;
  std::string name_;
  UniqueFd socket_;
};

// Returns the names of all handover sockets, the newest first.
[[nodiscard]] std::vector<std::string> ListSockets(const std::string& directory);
// It removes a socket whose process has gone, and then fails with ECONNREFUSED.
[[nodiscard]] Result<UnixTransport> Connect(const SocketDirectory& directory,
                                            const std::string& name);

}  // namespace culvert::handover
