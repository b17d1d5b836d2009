#include "identity/spire.h"

#include <limits>
#include <list>
#include <map>
#include <optional>
#include <utility>

#include "identity/material.h"
#include "identity/spire_feed.h"
#include "spire.pb.h"

namespace culvert::identity {
namespace {

constexpr std::string_view kOwnIdentitiesMethod = "/SpiffeWorkloadAPI/FetchX509SVID";
constexpr std::string_view kSelectedIdentitiesMethod =
    "/spire.api.agent.delegatedidentity.v1.DelegatedIdentity/SubscribeToX509SVIDs";
constexpr std::string_view kBundlesMethod =
    "/spire.api.agent.delegatedidentity.v1.DelegatedIdentity/SubscribeToX509Bundles";

// The agent has the same limit.
constexpr std::size_t kMaxUpdateBytes = 4 * kMiB;

template <typename Update>
Result<Update> DecodeUpdate(std::string_view message) {
  Update update;
  if (update.ParseFromArray(message.data(), static_cast<int>(message.size()))) return update;
  return Fail("it cannot be decoded");
}

struct Svid {
  tls::PrivateKey key;
  std::string chain_pem;

  static Result<Svid> FromDer(std::string& key_der, std::string_view chain_der) {
    Result<tls::PrivateKey> parsed = KeyFromDer(key_der);
    Wipe(key_der);
    if (!parsed) return std::unexpected(parsed.error());
    Result<std::string> chain = CertificatesToPem(chain_der);
    if (!chain) return std::unexpected(chain.error());
    return Svid{*std::move(parsed), *std::move(chain)};
  }
};

std::unexpected<Error> FailMissing(const SpireFeed& feed, std::string_view what) {
  if (const auto& failure = feed.failure()) return std::unexpected(*failure);
  return Fail("the SPIRE agent has no {} for it", what);
}

// A fetch is answered from the latest update or, if that has nothing for it, waits for one that
// has.
class SpireSource : public Source {
 public:
  SpireSource(control::Scheduler& scheduler, control::Channel& channel, const tls::Policy& policy,
              std::uint64_t seed)
      : scheduler_(scheduler), channel_(channel), policy_(policy), random_(seed) {}

  Result<std::unique_ptr<control::Pending>> Fetch(const SpiffeId& identity, Done done) final {
    return std::make_unique<Waiter>(*this, identity, std::move(done));
  }
  // An identity without an entry must not make the others queue.
  [[nodiscard]] std::size_t max_concurrent_fetches() const final {
    return std::numeric_limits<std::size_t>::max();
  }

 protected:
  [[nodiscard]] virtual CredentialsResult Latest(const SpiffeId& identity) = 0;

  [[nodiscard]] std::unique_ptr<SpireFeed> Follow(SpireFeed::Topic topic) {
    return std::make_unique<SpireFeed>(scheduler_, channel_, random_, std::move(topic));
  }
  // Announces an update for `identity` or, if it is null, for any.
  void Announce(const SpiffeId* identity) {
    for (Waiter* waiter : waiters_) {
      if (identity == nullptr || *identity == waiter->identity()) waiter->PollSoon();
    }
    Changed(identity);
  }
  [[nodiscard]] const tls::Policy& policy() const { return policy_; }

 private:
  class Waiter final : public control::Pending {
   public:
    Waiter(SpireSource& source, SpiffeId identity, Done done)
        : source_(source),
          identity_(std::move(identity)),
          done_(std::move(done)),
          place_(source.waiters_.insert(source.waiters_.end(), this)),
          deadline_(source.scheduler_.After(kSvidWait, [this] { Poll(/*last=*/true); })) {
      PollSoon();
    }
    ~Waiter() override { source_.waiters_.erase(place_); }

    [[nodiscard]] const SpiffeId& identity() const { return identity_; }
    void PollSoon() {
      soon_ = source_.scheduler_.After(Duration::zero(), [this] { Poll(/*last=*/false); });
    }

   private:
    void Poll(bool last) {
      if (!done_) return;
      CredentialsResult latest = source_.Latest(identity_);
      if (latest || last) std::exchange(done_, nullptr)(std::move(latest));
    }

    SpireSource& source_;
    SpiffeId identity_;
    Done done_;
    std::list<Waiter*>::iterator place_;
    std::unique_ptr<control::Pending> deadline_;
    std::unique_ptr<control::Pending> soon_;
  };

  control::Scheduler& scheduler_;
  control::Channel& channel_;
  tls::Policy policy_;
  Random random_;
  std::list<Waiter*> waiters_;
};

class WorkloadApi final : public SpireSource {
 public:
  using SpireSource::SpireSource;

 private:
  CredentialsResult Latest(const SpiffeId& identity) override {
    const auto found = credentials_.find(identity.uri());
    if (found == credentials_.end()) return FailMissing(*feed_, "SVID");
    return found->second;
  }

  Result<> OnUpdate(std::string_view message) {
    Result<spire::OwnIdentities> update = DecodeUpdate<spire::OwnIdentities>(message);
    if (!update) return std::unexpected(update.error());
    credentials_.clear();
    // Of several for one identity, the first is the default.
    for (auto& each : *update->mutable_identities()) credentials_.emplace(each.uri(), Make(each));
    Announce(nullptr);
    return {};
  }

  CredentialsResult Make(spire::OwnIdentities::Identity& identity) const {
    const Result<Svid> svid = Svid::FromDer(*identity.mutable_key(), identity.chain());
    if (!svid) return FailWith("the SVID", svid.error());
    const Result<std::string> roots = CertificatesToPem(identity.roots());
    if (!roots) return FailWith("the SVID's bundle", roots.error());
    return tls::Credentials::Make(svid->key, svid->chain_pem, *roots, policy());
  }

  std::map<std::string, CredentialsResult> credentials_;  // The key is the URI.
  std::unique_ptr<SpireFeed> feed_ =
      Follow({.method = kOwnIdentitiesMethod,
              .on_update = [this](std::string_view message) { return OnUpdate(message); }});
};

// Pods are named by selectors, not by process id: the proxy does not share the host's processes.
class DelegatedApi final : public SpireSource {
 public:
  using SpireSource::SpireSource;

  void Release(const SpiffeId& identity) override { subscriptions_.erase(identity); }

  void AddPod(const LocalPod& pod) override {
    pods_[pod.uid] = pod;
    for (auto& [identity, subscription] : subscriptions_) {
      if (Has(pod, identity)) subscription.feed->Subscribe();
    }
  }
  void RemovePod(const std::string& uid) override { pods_.erase(uid); }

 private:
  struct Subscription {
    std::optional<Svid> svid;
    CredentialsCache cache;
    std::unique_ptr<SpireFeed> feed;
  };

  static bool Has(const LocalPod& pod, const SpiffeId& identity) {
    return pod.ns == identity.ns() && pod.service_account == identity.service_account();
  }

  CredentialsResult Latest(const SpiffeId& identity) override {
    Subscription& subscription = subscriptions_[identity];
    if (!subscription.feed) {
      subscription.feed = Follow({
          .method = kSelectedIdentitiesMethod,
          .make_request = [this, identity] { return Select(identity); },
          .on_update = [this,
                        identity](std::string_view bytes) { return OnSvids(identity, bytes); },
      });
    }
    if (!subscription.svid) return FailMissing(*subscription.feed, "SVID");
    const auto roots = roots_.find(fmt::format("spiffe://{}", identity.trust_domain()));
    if (roots == roots_.end()) return FailMissing(*bundle_feed_, "bundle");
    const auto& [key, chain] = *subscription.svid;
    return subscription.cache.Get(key, chain, roots->second, policy());
  }

  // Pods of one identity share a certificate, so an entry for any of them will do.
  [[nodiscard]] std::string Select(const SpiffeId& identity) const {
    spire::Selection selection;
    const auto add = [&selection](std::string_view key, std::string_view value) {
      spire::Selection::Selector& selector = *selection.add_selectors();
      selector.set_type("k8s");
      selector.set_value(fmt::format("{}:{}", key, value));
    };
    add("ns", identity.ns());
    add("sa", identity.service_account());
    for (const auto& [uid, pod] : pods_) {
      if (Has(pod, identity)) add("pod-uid", uid);
    }
    return selection.SerializeAsString();
  }

  Result<> OnSvids(const SpiffeId& identity, std::string_view message) {
    Result<spire::SelectedIdentities> update = DecodeUpdate<spire::SelectedIdentities>(message);
    if (!update) return std::unexpected(update.error());
    spire::SelectedIdentities::Identity* best = nullptr;
    for (auto& each : *update->mutable_identities()) {
      const auto& name = each.certificate().name();
      if ("spiffe://" + name.trust_domain() + name.path() != identity.uri()) continue;
      if (best == nullptr || each.certificate().expires_at() > best->certificate().expires_at()) {
        best = &each;
      }
    }
    for (auto& each : *update->mutable_identities()) {
      if (&each != best) Wipe(*each.mutable_key());
    }
    std::optional<Svid> latest;
    if (best != nullptr) {
      std::string chain;
      for (const std::string& certificate : best->certificate().chain()) chain += certificate;
      Result<Svid> svid = Svid::FromDer(*best->mutable_key(), chain);
      if (!svid) return std::unexpected(svid.error());
      latest = *std::move(svid);
    }
    subscriptions_.at(identity).svid = std::move(latest);
    Announce(&identity);
    return {};
  }

  Result<> OnBundles(std::string_view message) {
    const Result<spire::Bundles> update = DecodeUpdate<spire::Bundles>(message);
    if (!update) return std::unexpected(update.error());
    std::map<std::string, std::string> roots;
    for (const auto& [trust_domain, der] : update->roots()) {
      Result<std::string> pem = CertificatesToPem(der);
      if (!pem) return FailWith(trust_domain, pem.error());
      roots.emplace(trust_domain, *std::move(pem));
    }
    roots_ = std::move(roots);
    Announce(nullptr);
    return {};
  }

  std::map<std::string, LocalPod> pods_;      // The key is the uid.
  std::map<std::string, std::string> roots_;  // PEM, by "spiffe://<trust domain>".
  std::map<SpiffeId, Subscription> subscriptions_;
  std::unique_ptr<SpireFeed> bundle_feed_ =
      Follow({.method = kBundlesMethod,
              .on_update = [this](std::string_view message) { return OnBundles(message); }});
};

}  // namespace

control::ChannelOptions SpireChannelOptions(std::string socket_path) {
  return {
      .token = "",
      .headers = {{"workload.spiffe.io", "true"}},  // The Workload API refuses calls without it.
      .unix_socket = std::move(socket_path),
      .max_message_bytes = kMaxUpdateBytes,
      .ping_interval = Duration::zero(),  // A local socket cannot fail in silence.
  };
}

std::unique_ptr<Source> MakeSpire(SpireApi api, control::Scheduler& scheduler,
                                  control::Channel& channel, const tls::Policy& policy,
                                  std::uint64_t seed) {
  if (api == SpireApi::kWorkload) {
    return std::make_unique<WorkloadApi>(scheduler, channel, policy, seed);
  }
  return std::make_unique<DelegatedApi>(scheduler, channel, policy, seed);
}

}  // namespace culvert::identity
