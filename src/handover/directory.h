// How culvert processes find each other: each listens on a socket of its own in one directory.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/pinned.h"
#include "base/unique_fd.h"
#include "handover/link.h"

namespace culvert::handover {

struct SocketDirectory {
  std::string directory;
  Duration answer_time{};  // Of each link that is made there.
};

// Our socket. Destroying it removes it from the directory.
class HandoverListener : Pinned {
 public:
  [[nodiscard]] static Result<std::unique_ptr<HandoverListener>> Open(const std::string& directory);
  ~HandoverListener();

  // Blocks. It fails with EINVAL after Close().
  [[nodiscard]] Result<Link> Accept(Duration answer_time) const;
  // From any thread.
  void Close() const;
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  HandoverListener(UniqueFd directory, std::string name, UniqueFd socket);

  UniqueFd directory_;
  std::string name_;
  UniqueFd socket_;
};

// The names of all such sockets, the newest first.
[[nodiscard]] std::vector<std::string> ListDoorways(const std::string& directory);
// It removes a socket whose process has gone, and then fails with ECONNREFUSED.
[[nodiscard]] Result<Link> Connect(const SocketDirectory& venue, const std::string& name);

}  // namespace culvert::handover
