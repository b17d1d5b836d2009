// The store after many changes, against a store built afresh; and its trie, against a multimap.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "mesh/hash_trie.h"
#include "mesh/outbound.h"
#include "mesh/store.h"
#include "tests/mesh/random_records.h"
#include "tests/mesh/records.h"

namespace culvert::mesh::test {
namespace {

constexpr std::size_t kChurnedWorkloads = 120;

std::string NameOrNone(const Workload* workload) {
  return workload != nullptr ? workload->uid : "-";
}

// Returns what can be seen of a snapshot from outside, in an order that its history has no part in.
std::set<std::string> Observe(const Snapshot& mesh) {
  std::set<std::string> seen{fmt::format("{} {} {} {}", mesh.workload_count(), mesh.service_count(),
                                         mesh.policy_count(),
                                         fmt::join(mesh.MissingPolicies(), ","))};
  for (std::size_t i = 0; i < kChurnedWorkloads; ++i) {
    const std::string name = std::to_string(i);
    seen.insert(fmt::format("{}: {} {} {}", i, NameOrNone(mesh.FindWorkload(UidOf(name))),
                            NameOrNone(mesh.FindLocalWorkload(name, "ns", name)),
                            NameOrNone(mesh.FindWorkloadByIp("", Ip("10.0.0." + name)))));
  }
  mesh.ForEachService([&](const Service& service) {
    mesh.ForEachEndpoint(service, [&](const Endpoint& endpoint) {
      seen.insert(
          fmt::format("{}/{} has {}", service.ns, service.hostname, endpoint.workload->uid));
    });
  });
  Dice dice(0);
  Random random(0);
  for (int i = 0; i < 12; ++i) {
    const Workload client = RandomWorkload(dice, 200);
    std::vector<Candidate> candidates;
    const Result<Route> route =
        RouteOutbound(mesh, {}, client, {{}, RandomTarget(dice)}, {}, random, &candidates);
    for (const Candidate& it : candidates) {
      seen.insert(fmt::format("question {} may reach {}:{}", i, it.workload->uid, it.port));
    }
  }
  return seen;
}

// Applies random changes to a store, and keeps what it should then hold.
class Churn {
 public:
  explicit Churn(std::uint64_t seed) : dice_(seed) {}

  void Step(Store& store, bool shrinking) {
    const bool remove = shrinking ? !dice_.OneIn(8) : dice_.OneIn(5);
    if (dice_.OneIn(8)) return StepService(store, dice_.OneIn(4));
    if (dice_.OneIn(8)) return StepPolicy(store, dice_.OneIn(2));
    Workload workload = RandomWorkload(dice_, dice_.Below(kChurnedWorkloads));
    workload.authorization_policies =
        dice_.Several(2, [&] { return Name(fmt::format("ns/p{}", dice_.Below(40))); });
    if (remove) {
      EXPECT_EQ(store.RemoveWorkload(workload.uid), workloads_.erase(workload.uid) == 1);
    } else {
      store.Upsert(workloads_[workload.uid] = workload);
    }
  }

  void Rebuild(Store& store) const {
    for (const Service& service : services_) store.Upsert(service);
    for (const auto& [key, policy] : policies_) store.Upsert(policy);
    for (const auto& [uid, workload] : workloads_) store.Upsert(workload);
  }

 private:
  void StepService(Store& store, bool remove) {
    const std::size_t index = dice_.Below(kRandomServices);
    const Service service = RandomService(dice_, index);
    const auto old = std::ranges::find_if(services_, [&](const Service& it) {
      return it.ns == service.ns && it.hostname == service.hostname;
    });
    if (remove) {
      EXPECT_EQ(store.RemoveService(RandomServiceKey(index).ToString()), old != services_.end());
      if (old != services_.end()) services_.erase(old);
    } else {
      store.Upsert((old != services_.end() ? *old : services_.emplace_back()) = service);
    }
  }

  void StepPolicy(Store& store, bool remove) {
    Policy policy = Deny(fmt::format("p{}", dice_.Below(40)), {});
    policy.scope = static_cast<Policy::Scope>(dice_.Below(3));
    if (remove) {
      EXPECT_EQ(store.RemovePolicy(policy.Key()), policies_.erase(policy.Key()) == 1);
    } else {
      store.Upsert(policies_[policy.Key()] = policy);
    }
  }

  Dice dice_;
  std::map<std::string, Workload> workloads_;
  std::vector<Service> services_;  // In order of arrival.
  std::map<std::string, Policy> policies_;
};

TEST(StoreModelTest, MatchesARebuildAndLeavesEarlierSnapshotsAlone) {
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    Store store("n1");
    Churn churn(seed);
    std::vector<std::pair<std::shared_ptr<const Snapshot>, std::set<std::string>>> history;
    for (int round = 0; round < 12; ++round) {
      for (int step = 0; step < 100; ++step) {
        churn.Step(store, round >= 6);
        if (step % 7 == 0) store.Publish();
      }
      Store fresh("n1");
      churn.Rebuild(fresh);
      history.emplace_back(store.Publish(), Observe(*fresh.Publish()));
    }
    for (const auto& [snapshot, expected] : history) {
      ASSERT_EQ(Observe(*snapshot), expected) << "seed " << seed;
    }
  }
}

TEST(StoreModelTest, AnotherThreadReadsSnapshotsWhileTheStoreChanges) {
  Store store;
  std::mutex mutex;
  std::shared_ptr<const Snapshot> latest = store.snapshot();
  std::atomic<int> reads = 0;
  std::jthread reader([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      std::unique_lock lock(mutex);
      // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it outlives the lock.
      const std::shared_ptr<const Snapshot> mesh = latest;
      lock.unlock();
      EXPECT_EQ(Observe(*mesh), Observe(*mesh));
      ++reads;
      reads.notify_one();
    }
  });
  Churn churn(1);
  for (int step = 0; step < 1000; ++step) {
    churn.Step(store, false);
    if (step % 100 == 0) reads.wait(reads.load());
    const std::scoped_lock lock(mutex);
    latest = store.Publish();
  }
}

struct Weighted {
  int id;
  std::uint32_t weight;
};

void ExpectSameAs(const HashTrie<Weighted>& trie, const std::map<int, std::uint64_t>& hashes) {
  ASSERT_EQ(trie.size(), hashes.size());
  std::map<int, int> covered;
  for (std::uint64_t at = 0; at < trie.total_weight(); ++at) ++covered[trie.AtWeight(at).id];
  for (const auto& entry : hashes) {
    const int id = entry.first;
    ASSERT_NE(trie.Find(entry.second, [&](const Weighted& it) { return it.id == id; }), nullptr);
    ASSERT_EQ(covered[id], id % 3);
  }
}

TEST(HashTrieTest, KeepsValuesAndWeightsWhenHashesAreEqualOrDifferOnlyAtTheLastLevel) {
  Dice dice(1);
  Random random(1);
  HashTrie<Weighted> trie;
  std::map<int, std::uint64_t> hashes;
  for (int round = 0; round < 8; ++round) {
    const HashTrie<Weighted> earlier = trie;
    const std::map<int, std::uint64_t> earlier_hashes = hashes;
    for (int step = 0; step < 1000; ++step) {
      const int id = static_cast<int>(dice.Below(800));
      if (hashes.contains(id)) {
        trie.Erase(hashes.extract(id).mapped(), [&](const Weighted& it) { return it.id == id; });
      } else if (round < 3) {
        hashes[id] = dice.Among<std::uint64_t>({7, random() << 62U, random()});
        trie.Insert(hashes[id], {id, static_cast<std::uint32_t>(id % 3)});
      }
    }
    ExpectSameAs(trie, hashes);
    ExpectSameAs(earlier, earlier_hashes);
  }
}

}  // namespace
}  // namespace culvert::mesh::test
