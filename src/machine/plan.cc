#include "machine/plan.h"

#include <fmt/ranges.h>

#include <limits>
#include <map>

#include "base/text.h"
#include "config/values.h"

namespace culvert::machine {
namespace {

class PlanWords {
 public:
  explicit PlanWords(std::string_view text) {
    while (!text.empty()) {
      std::string_view value = TakeUntil(text, ' ');
      const std::string_view name = TakeUntil(value, '=');
      values_[name] = value;
    }
  }

  template <typename Number>
  void Read(std::string_view name, Number& into) {
    const auto number = config::ParseNumber(values_.try_emplace(name, "0").first->second, 0,
                                            std::numeric_limits<Number>::max());
    if (!number) unreadable_ = name;
    into = static_cast<Number>(number.value_or(0));
  }

  template <typename Item, typename Parser>
  void ReadList(std::string_view name, Parser parse, std::vector<Item>& into) {
    for (const std::string& text : config::SplitList(values_[name])) {
      const std::optional<Item> item = parse(text);
      if (!item) unreadable_ = name;
      if (item) into.push_back(*item);
    }
  }

  [[nodiscard]] std::string_view unreadable() const { return unreadable_; }

 private:
  std::map<std::string_view, std::string_view> values_;
  std::string_view unreadable_;
};

}  // namespace

ProxyPart ProxyPart::Of(std::uint32_t mark, const inpod::ListenerOptions& listeners) {
  return {.mark = mark,
          .outbound_port = listeners.outbound_port.value_or(0),
          .plaintext_port = listeners.plaintext_port.value_or(0),
          .hbone_port = listeners.hbone_port.value_or(0),
          .dns_port = listeners.dns ? listeners.dns->port : std::uint16_t{0}};
}

std::vector<std::uint16_t> ProxyPart::Ports() const {
  std::vector ports = {outbound_port, plaintext_port, hbone_port, dns_port};
  std::erase(ports, 0);
  return ports;
}

Result<Plan> Plan::Parse(std::string_view text) {
  PlanWords words(text);
  Plan plan;
  words.Read("mark", plan.proxy.mark);
  words.Read("outbound", plan.proxy.outbound_port);
  words.Read("plaintext", plan.proxy.plaintext_port);
  words.Read("hbone", plan.proxy.hbone_port);
  words.Read("dns", plan.proxy.dns_port);
  words.Read("answers-dns", plan.proxy.answers_dns);
  words.ReadList("only", IpAddress::Parse, plan.proxy.only_addresses);
  words.ReadList("inbound-ports", ParsePort, plan.excluded.inbound_ports);
  words.ReadList("outbound-ports", ParsePort, plan.excluded.outbound_ports);
  words.ReadList("destinations", Cidr::Parse, plan.excluded.destinations);
  words.Read("inbound-ssh", plan.inbound_follows_ssh);
  words.Read("outbound-ssh", plan.outbound_follows_ssh);
  if (words.unreadable().empty()) return plan;
  return Fail("the stored plan of the rules has a bad \"{}\"", words.unreadable());
}

std::string Plan::ToString() const {
  return fmt::format(
      "mark={} outbound={} plaintext={} hbone={} dns={} answers-dns={:d} only={} "
      "inbound-ports={} outbound-ports={} destinations={} inbound-ssh={:d} outbound-ssh={:d}",
      proxy.mark, proxy.outbound_port, proxy.plaintext_port, proxy.hbone_port, proxy.dns_port,
      proxy.answers_dns, fmt::join(proxy.only_addresses, ","),
      fmt::join(excluded.inbound_ports, ","), fmt::join(excluded.outbound_ports, ","),
      fmt::join(excluded.destinations, ","), inbound_follows_ssh, outbound_follows_ssh);
}

}  // namespace culvert::machine
