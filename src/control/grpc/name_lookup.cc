#include "control/grpc/name_lookup.h"

#include <netdb.h>
#include <pthread.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <cstring>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

namespace culvert::control {
namespace {

struct LookupAnswer {
  int code = 0;  // The result of getaddrinfo().
  std::vector<IpAddress> addresses;
};

LookupAnswer AskResolver(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  LookupAnswer answer{.code = ::getaddrinfo(host.c_str(), nullptr, &hints, &list)};
  if (answer.code != 0) return answer;
  for (const addrinfo* each = list; each != nullptr; each = each->ai_next) {
    RawSocketAddress raw;
    raw.length = each->ai_addrlen;
    std::memcpy(&raw.storage, each->ai_addr, raw.length);
    if (const auto address = SocketAddress::FromRaw(raw)) answer.addresses.push_back(address->ip);
  }
  ::freeaddrinfo(list);
  return answer;
}

class LookupWaiter final : public Pending {
 public:
  explicit LookupWaiter(LookupDone handler)
      : done(std::make_shared<LookupDone>(std::move(handler))) {}

  std::shared_ptr<LookupDone> done;  // It is empty once it has been called.
  std::unique_ptr<Pending> grace;
};

void Deliver(const std::weak_ptr<LookupDone>& waiter, Result<std::vector<IpAddress>> result) {
  const std::shared_ptr<LookupDone> done = waiter.lock();
  if (done && *done) std::exchange(*done, nullptr)(std::move(result));
}

// Each io_context has one of these as an Asio service. Asio's own resolver would queue lookups
// behind one that hangs, and wait for them all at the exit.
class Lookups final : public boost::asio::execution_context::service {
 public:
  // NOLINTNEXTLINE(*-avoid-non-const-global-variables,readability-identifier-naming,cert-err58-cpp)
  static inline boost::asio::execution_context::id id;

  explicit Lookups(boost::asio::io_context& io)
      : service(io), scheduler_(MakeScheduler(io)), mailbox_(std::make_shared<Mailbox>()) {
    mailbox_->io = &io;
  }

  std::unique_ptr<Pending> Find(const std::string& host, LookupDone done) {
    auto waiter = std::make_unique<LookupWaiter>(std::move(done));
    Name& name = names_[host];
    std::erase_if(name.waiters, [](const auto& each) { return each.expired(); });
    name.waiters.emplace_back(waiter->done);
    if (!name.addresses.empty()) {
      waiter->grace = scheduler_->After(
          kLookupGrace,
          [weak = std::weak_ptr(waiter->done), last = name.addresses] { Deliver(weak, last); });
    }
    if (!std::exchange(name.asking, true)) Ask(host);
    return waiter;
  }

 private:
  struct Name {
    std::vector<IpAddress> addresses;
    std::vector<std::weak_ptr<LookupDone>> waiters;
    bool asking = false;
  };

  // A lookup's thread, which may outlive everything else, posts its answer through this.
  struct Mailbox {
    std::mutex mutex;
    boost::asio::io_context* io = nullptr;
  };

  void shutdown() override {
    const std::scoped_lock lock(mailbox_->mutex);
    mailbox_->io = nullptr;
  }

  void Ask(const std::string& host) {
    const auto report = [this, host, mailbox = mailbox_](LookupAnswer answer) {
      const std::scoped_lock lock(mailbox->mutex);
      if (mailbox->io == nullptr) return;
      boost::asio::post(*mailbox->io,
                        [this, host, answer = std::move(answer)] { OnAnswer(host, answer); });
    };
    try {
      std::thread([host, report] {
        ::pthread_setname_np(::pthread_self(), "lookup");
        report(AskResolver(host));
      }).detach();
    } catch (const std::system_error&) {
      report({.code = EAI_AGAIN});
    }
  }

  void OnAnswer(const std::string& host, const LookupAnswer& answer) {
    Name& name = names_[host];
    name.asking = false;
    // A nameserver's silence says nothing about the name.
    if (answer.code != EAI_AGAIN) name.addresses = answer.addresses;
    Result<std::vector<IpAddress>> result = name.addresses;
    if (name.addresses.empty()) result = Fail("{}", ::gai_strerror(answer.code));
    for (const auto& waiter : std::exchange(name.waiters, {})) Deliver(waiter, result);
  }

  std::unique_ptr<Scheduler> scheduler_;
  std::shared_ptr<Mailbox> mailbox_;
  std::map<std::string, Name> names_;  // Only the names in the settings get here.
};

}  // namespace

std::unique_ptr<Pending> LookUp(boost::asio::io_context& io, const std::string& host,
                                LookupDone done) {
  return boost::asio::use_service<Lookups>(io).Find(host, std::move(done));
}

}  // namespace culvert::control
