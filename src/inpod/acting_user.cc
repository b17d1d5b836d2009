#include "inpod/acting_user.h"

#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "inpod/pod.h"
#include "inpod/socket_table.h"

namespace culvert::inpod {
namespace {

// Returns the previous user. The change is the calling thread's alone, but it makes the whole
// process as dumpable as fs.suid_dumpable says.
uid_t MakeSocketsAs(uid_t user) {
  const auto previous = static_cast<uid_t>(::setfsuid(user));
  ::prctl(PR_SET_DUMPABLE, 0UL, 0UL, 0UL, 0UL);  // NOLINT(*-vararg)
  return previous;
}

}  // namespace

ActingUser::ActingUser(const Pod& pod, const DialRequest& request) {
  if (!pod.is_machine() || !request.on_behalf_of) return;
  const auto& [source, addressed] = *request.on_behalf_of;
  const Result<SocketEntry> client = FindConnection(source, addressed);
  if (client && client->uid != ::geteuid()) own_ = MakeSocketsAs(client->uid);
}

ActingUser::~ActingUser() {
  if (own_) MakeSocketsAs(*own_);
}

}  // namespace culvert::inpod
