// In nft's words, the rule is:
//
//   table inet culvert_onward { chain mark_1539 { type filter hook output priority -301;
//     meta mark 0x1539 ct original zone set 15006 meta mark set 0x539; }; }
//
// The application's replies cannot be told by a mark, so only the original direction has the zone.
// The pod's own rules, which come later, see the usual mark.
#include "inpod/onward_zone.h"

#include <arpa/inet.h>
#include <libmnl/libmnl.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "inpod/pod.h"

namespace culvert::inpod {
namespace {

constexpr std::int32_t kBeforeRawPriority = -301;
constexpr std::uint8_t kOriginalDirection = 0;
// The pod may flush its rules at any time.
constexpr Duration kRuleCheckPeriod = std::chrono::milliseconds(100);
// Asking for a module that is missing has the kernel run modprobe.
constexpr Duration kRuleRetryPeriod = std::chrono::minutes(10);

// Netlink messages, one after the other. All that this file writes takes under 1 KiB.
class Requests {
 public:
  nlmsghdr* Add(unsigned type, unsigned flags, std::uint8_t family = NFPROTO_INET) {
    size_ = size();
    last_ = mnl_nlmsg_put_header(&buffer_.at(size_));
    last_->nlmsg_type = static_cast<std::uint16_t>(type);
    last_->nlmsg_flags = static_cast<std::uint16_t>(NLM_F_REQUEST | flags);
    *static_cast<nfgenmsg*>(mnl_nlmsg_put_extra_header(last_, sizeof(nfgenmsg))) = {
        .nfgen_family = family, .version = NFNETLINK_V0, .res_id = htons(NFNL_SUBSYS_NFTABLES)};
    return last_;
  }
  nlmsghdr* AddNft(nf_tables_msg_types type, unsigned flags) {
    return Add((NFNL_SUBSYS_NFTABLES << 8U) | unsigned{type}, flags);
  }

  // Returns the kernel's first answer. That is there when the send returns, so this never blocks.
  Result<> Send(int socket) {
    if (::send(socket, buffer_.data(), size(), 0) < 0) return FailErrno("ask nftables", errno);
    const ssize_t count = ::recv(socket, buffer_.data(), buffer_.size(), 0);
    if (count < 0 ||
        mnl_cb_run(buffer_.data(), static_cast<std::size_t>(count), 0, 0, nullptr, nullptr) < 0) {
      return FailErrno("nftables", errno);
    }
    return {};
  }

 private:
  [[nodiscard]] std::size_t size() const {
    return size_ + (last_ != nullptr ? last_->nlmsg_len : 0);
  }

  alignas(nlmsghdr) std::array<std::uint8_t, 4096> buffer_{};
  std::size_t size_ = 0;  // That of the messages before the last.
  nlmsghdr* last_ = nullptr;
};

template <typename Fill>
void PutNested(nlmsghdr* message, std::uint16_t type, const Fill& fill) {
  nlattr* nest = mnl_attr_nest_start(message, type);
  fill();
  mnl_attr_nest_end(message, nest);
}

void PutZoneExpressions(nlmsghdr* rule, std::uint32_t pod_mark) {
  const auto expression = [rule](const char* name, const auto& fill) {
    PutNested(rule, NFTA_LIST_ELEM, [&] {
      mnl_attr_put_strz(rule, NFTA_EXPR_NAME, name);
      PutNested(rule, NFTA_EXPR_DATA, fill);
    });
  };
  const auto number = [rule](std::uint16_t type, std::uint32_t value) {
    mnl_attr_put_u32(rule, type, htonl(value));
  };
  expression("meta", [&] {
    number(NFTA_META_KEY, NFT_META_MARK);
    number(NFTA_META_DREG, NFT_REG_1);
  });
  expression("cmp", [&] {
    number(NFTA_CMP_SREG, NFT_REG_1);
    number(NFTA_CMP_OP, NFT_CMP_EQ);
    PutNested(rule, NFTA_CMP_DATA,
              [&] { mnl_attr_put_u32(rule, NFTA_DATA_VALUE, OnwardMark(pod_mark)); });
  });
  expression("immediate", [&] {
    number(NFTA_IMMEDIATE_DREG, NFT_REG_1);
    PutNested(rule, NFTA_IMMEDIATE_DATA,
              [&] { mnl_attr_put_u16(rule, NFTA_DATA_VALUE, kOnwardZone); });
  });
  expression("ct", [&] {
    number(NFTA_CT_KEY, NFT_CT_ZONE);
    mnl_attr_put_u8(rule, NFTA_CT_DIRECTION, kOriginalDirection);
    number(NFTA_CT_SREG, NFT_REG_1);
  });
  expression("immediate", [&] {
    number(NFTA_IMMEDIATE_DREG, NFT_REG_1);
    PutNested(rule, NFTA_IMMEDIATE_DATA,
              [&] { mnl_attr_put_u32(rule, NFTA_DATA_VALUE, pod_mark); });
  });
  expression("meta", [&] {
    number(NFTA_META_KEY, NFT_META_MARK);
    number(NFTA_META_SREG, NFT_REG_1);
  });
}

void NameChain(nlmsghdr* message, const char* table, const std::string& chain) {
  mnl_attr_put_strz(message, NFTA_CHAIN_TABLE, table);
  mnl_attr_put_strz(message, NFTA_CHAIN_NAME, chain.c_str());
}

// A batch takes effect whole or not at all. Only its last request is answered, unless one fails.
Result<> AddZoneChain(int socket, const std::string& chain, std::uint32_t pod_mark) {
  Requests batch;
  batch.Add(NFNL_MSG_BATCH_BEGIN, 0, AF_UNSPEC);
  mnl_attr_put_strz(batch.AddNft(NFT_MSG_NEWTABLE, NLM_F_CREATE), NFTA_TABLE_NAME, kZoneTable);

  nlmsghdr* hooked = batch.AddNft(NFT_MSG_NEWCHAIN, NLM_F_CREATE);
  NameChain(hooked, kZoneTable, chain);
  mnl_attr_put_strz(hooked, NFTA_CHAIN_TYPE, "filter");
  PutNested(hooked, NFTA_CHAIN_HOOK, [hooked] {
    mnl_attr_put_u32(hooked, NFTA_HOOK_HOOKNUM, htonl(NF_INET_LOCAL_OUT));
    mnl_attr_put_u32(hooked, NFTA_HOOK_PRIORITY,
                     htonl(static_cast<std::uint32_t>(kBeforeRawPriority)));
  });

  nlmsghdr* rule = batch.AddNft(NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND | NLM_F_ACK);
  mnl_attr_put_strz(rule, NFTA_RULE_TABLE, kZoneTable);
  mnl_attr_put_strz(rule, NFTA_RULE_CHAIN, chain.c_str());
  PutNested(rule, NFTA_RULE_EXPRESSIONS, [&] { PutZoneExpressions(rule, pod_mark); });
  batch.Add(NFNL_MSG_BATCH_END, 0, AF_UNSPEC);
  return batch.Send(socket);
}

Result<> InstallZoneRule(const Pod& pod) {
  const Result<UniqueFd> socket = pod.UnmarkedSocket(AF_NETLINK, SOCK_RAW, NETLINK_NETFILTER);
  if (!socket) return std::unexpected(socket.error());
  const std::string chain = ZoneChain(pod.mark());
  const auto find_in = [&](const char* table) {
    Requests query;
    NameChain(query.AddNft(NFT_MSG_GETCHAIN, 0), table, chain);
    return query.Send(socket->get());
  };
  if (pod.is_machine() && find_in(kMachineTable)) return {};
  Result<> found = find_in(kZoneTable);
  if (found || found.error().code != ENOENT) return found;
  return AddZoneChain(socket->get(), chain, pod.mark());
}

}  // namespace

std::string ZoneChain(std::uint32_t pod_mark) {
  return fmt::format("mark_{:x}", OnwardMark(pod_mark));
}

bool OnwardZone::Ensure(const Pod& pod) {
  if (pod.mark() == 0) return false;
  const std::scoped_lock lock(mutex_);
  const Instant now = std::chrono::steady_clock::now();
  if (now < next_check_) return installed_;
  const Result<> installed = InstallZoneRule(pod);
  installed_ = installed.has_value();
  next_check_ = now + (installed_ ? kRuleCheckPeriod : kRuleRetryPeriod);
  if (!installed_ && !std::exchange(warned_, true)) {
    log::Warn(log::kProxy,
              "plaintext connections to {}/{} from ports below 32768 may collide with the proxy's "
              "own, for want of a connection tracking zone: {}",
              pod.ns(), pod.name(), installed.error().message);
  }
  return installed_;
}

}  // namespace culvert::inpod
