#include "inpod/netlink.h"

#include <libmnl/libmnl.h>
#include <sys/socket.h>

#include <cerrno>
#include <tuple>
#include <utility>

#include "base/unique_fd.h"
#include "inpod/socket_option.h"

namespace culvert::inpod {
namespace {

using Payloads = std::vector<std::vector<std::uint8_t>>;

// The kernel sends no more of a dump than this at once, and far less for one object.
constexpr std::size_t kDumpBytes = 32 * kKiB;
constexpr std::size_t kObjectBytes = 2 * kKiB;
// A dump is interrupted when its subject changes.
constexpr int kDumpAttempts = 5;

int KeepPayload(const nlmsghdr* message, void* payloads) {
  const auto* first = static_cast<const std::uint8_t*>(mnl_nlmsg_get_payload(message));
  static_cast<Payloads*>(payloads)->emplace_back(first, first + mnl_nlmsg_get_payload_len(message));
  return MNL_CB_OK;
}

Result<Payloads> ExchangeOnce(const NetlinkRequest& request) {
  const UniqueFd fd(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, request.protocol));
  // A connected socket takes messages from no other process.
  const sockaddr_nl kernel{.nl_family = AF_NETLINK};
  if (!fd || ::connect(fd.get(), reinterpret_cast<const sockaddr*>(&kernel), sizeof(kernel)) < 0) {
    return FailErrno("netlink", errno);
  }
  std::vector<std::uint8_t> buffer(request.dump ? kDumpBytes : kObjectBytes);
  nlmsghdr* message = mnl_nlmsg_put_header(buffer.data());
  message->nlmsg_type = static_cast<std::uint16_t>(request.type);
  message->nlmsg_flags = NLM_F_REQUEST | (request.dump ? NLM_F_DUMP : NLM_F_ACK);
  std::memcpy(mnl_nlmsg_put_extra_header(message, request.header.size()), request.header.data(),
              request.header.size());
  if (!request.filter.empty()) {
    mnl_attr_put(message, request.filter_type, request.filter.size(), request.filter.data());
    // Without this, a dump of routes ignores its filter.
    std::ignore = SetOptions(fd.get(), {{"strict dumps", SOL_NETLINK, NETLINK_GET_STRICT_CHK}});
  }
  if (::send(fd.get(), message, message->nlmsg_len, 0) < 0) return FailErrno("netlink", errno);

  Payloads payloads;
  for (int state = MNL_CB_OK; state != MNL_CB_STOP;) {
    const ssize_t count = ::recv(fd.get(), buffer.data(), buffer.size(), 0);
    state = count < 0 ? MNL_CB_ERROR
                      : mnl_cb_run(buffer.data(), static_cast<std::size_t>(count), 0, 0,
                                   KeepPayload, &payloads);
    if (state == MNL_CB_ERROR) return FailErrno("netlink", errno);
  }
  return payloads;
}

}  // namespace

Bytes FindAttribute(Bytes attributes, std::initializer_list<int> path) {
  for (const int type : path) {
    std::pair<int, Bytes> search(type, Bytes());
    const auto visit = [](const nlattr* attribute, void* data) {
      auto& [wanted, found] = *static_cast<decltype(search)*>(data);
      if (mnl_attr_get_type(attribute) != wanted) return MNL_CB_OK;
      found = {static_cast<const std::uint8_t*>(mnl_attr_get_payload(attribute)),
               mnl_attr_get_payload_len(attribute)};
      return MNL_CB_STOP;
    };
    mnl_attr_parse_payload(attributes.data(), attributes.size(), visit, &search);
    attributes = search.second;
    if (attributes.empty()) break;
  }
  return attributes;
}

Result<Payloads> Exchange(const NetlinkRequest& request) {
  Result<Payloads> payloads = ExchangeOnce(request);
  for (int i = 1; i < kDumpAttempts && !payloads && payloads.error().code == EINTR; ++i) {
    payloads = ExchangeOnce(request);
  }
  return payloads;
}

}  // namespace culvert::inpod
