// Istio's CA, PEM files, SPIRE, and the revocation file.

#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <vector>

#include "ca.pb.h"
#include "identity/istio_ca.h"
#include "identity/own_certificate.h"
#include "identity/pem_files.h"
#include "identity/revocation_watch.h"
#include "identity/spire.h"
#include "identity/spire_feed.h"
#include "spire.pb.h"
#include "tests/control/fakes.h"
#include "tests/support/event_loop.h"
#include "tests/support/test_pki.h"
#include "tls/x509/certificate.h"

namespace culvert::identity {
namespace {

using namespace std::chrono_literals;
using Stream = test::FakeChannel::Stream;
using testing::IsSubstring;
using enum control::CallEnd::Kind;

std::string DerOf(std::string_view pem, std::string_view label = "CERTIFICATE") {
  const std::vector<tls::Der> blocks = tls::PemBlocks(pem, label).value();
  std::string der;
  for (const tls::Der& block : blocks) der += AsText(block);
  return der;
}

class SourceTest : public testing::Test {
 protected:
  void Fetch() {
    result_.reset();
    fetch_ =
        source_->Fetch(id_, [this](CredentialsResult got) { result_ = std::move(got); }).value();
    clock_.Advance();
  }
  // Returns the leaf's PEM, or the error.
  [[nodiscard]] std::string Got() const {
    if (!result_) return "nothing yet";
    return *result_ ? (**result_)->chain().front().pem : result_->error().message;
  }
  [[nodiscard]] const tls::Credentials& Credentials() const { return *result_.value().value(); }
  [[nodiscard]] test::Leaf NewLeaf() const { return root_.Issue(test::SpecFor(id_)); }

  const SpiffeId id_ = test::Id("web");
  test::Authority root_ = test::Authority::Root();
  test::ScratchDirectory files_;
  test::EventLoop loop_;
  test::FakeScheduler clock_;
  test::FakeChannel channel_;
  std::unique_ptr<Source> source_;
  std::unique_ptr<control::Pending> fetch_;
  std::optional<CredentialsResult> result_;
};

class IstioCaTest : public SourceTest {
 protected:
  istio::v1::auth::IstioCertificateRequest Ask(const IstioCaOptions& options = {}) {
    fetch_.reset();
    source_ = MakeIstioCa(channel_, options);
    Fetch();
    istio::v1::auth::IstioCertificateRequest request;
    EXPECT_TRUE(request.ParseFromString(channel_.streams.back().received.at(0)));
    return request;
  }
  void Answer(const std::vector<std::string>& chain) {
    istio::v1::auth::IstioCertificateResponse response;
    for (const std::string& pem : chain) response.add_cert_chain(pem);
    channel_.streams.back().Reply(response.SerializeAsString());
    channel_.streams.back().End(kOk);
  }
};

TEST_F(IstioCaTest, AsksOnAPodsBehalfWithAFreshKey) {
  const auto shared = Ask({.lifetime = 90s});
  EXPECT_EQ(shared.metadata().fields().at("ImpersonatedIdentity").string_value(), id_.uri());
  EXPECT_EQ(shared.validity_duration(), 90);
  EXPECT_TRUE(channel_.streams.back().half_closed);
  const auto dedicated = Ask({.impersonate = false});
  EXPECT_FALSE(dedicated.has_metadata());
  Answer({root_.SignCsr(shared.csr(), test::SpecFor(id_)), root_.root_pem()});
  EXPECT_PRED_FORMAT2(IsSubstring, "the CA's answer is unusable", Got());
}

TEST_F(IstioCaTest, TakesIntermediatesAndEveryRootOfTheLastEntry) {
  const test::Authority signer = root_.Intermediate();
  Answer({signer.SignCsr(Ask().csr(), test::SpecFor(id_)), signer.intermediates_pem(),
          root_.root_pem() + test::Authority::Root("next").root_pem()});
  EXPECT_EQ(Credentials().chain().size(), 2);
  EXPECT_EQ(Credentials().roots().size(), 2);
}

TEST_F(IstioCaTest, NamesWhatIsWrongWithAnAnswer) {
  Answer({root_.SignCsr(Ask().csr(), test::SpecFor(id_))});
  EXPECT_EQ(Got(), "the CA's answer lacks a leaf or a root");
  Ask();
  channel_.streams.back().End(kOk);
  EXPECT_EQ(Got(), "the CA sent no answer");
  Ask();
  channel_.streams.back().Reply("\xff");
  channel_.streams.back().End(kOk);
  EXPECT_EQ(Got(), "the CA's answer cannot be decoded");
  Ask();
  channel_.streams.back().End(kFailed, "UNAUTHENTICATED");
  EXPECT_EQ(Got(), "the CA call failed: UNAUTHENTICATED");
}

TEST_F(IstioCaTest, ASecondAnswerEndsTheCall) {
  Ask();
  channel_.streams.back().Reply("");
  channel_.streams.back().Reply("");
  EXPECT_EQ(Got(), "the CA sent more than one answer");
  EXPECT_FALSE(channel_.streams.back().open);
}

class PemFilesTest : public SourceTest {
 protected:
  Result<std::unique_ptr<Source>> Open() {
    return WatchPemFiles(loop_.io(),
                         {files_.Path("chain"), files_.Path("key"), files_.Path("roots")}, {}, 1ms);
  }
  std::string Load() {
    Fetch();
    EXPECT_TRUE(loop_.RunUntil([&] { return result_.has_value(); }));
    return Got();
  }
};

TEST_F(PemFilesTest, MustBeUsableAtTheStart) {
  EXPECT_PRED_FORMAT2(IsSubstring, "chain: No such file", Open().error().message);
  files_.Write("chain", NewLeaf().chain_pem);
  files_.Write("roots", root_.root_pem());
  files_.Write("key", "garbage");
  EXPECT_PRED_FORMAT2(IsSubstring, "key: not an unencrypted PEM", Open().error().message);
}

TEST_F(PemFilesTest, AnnouncesChangesAndRefusesAPairThatIsHalfReplaced) {
  const test::Leaf first = NewLeaf();
  files_.Write("chain", first.chain_pem);
  files_.Write("key", first.key_pem);
  files_.Write("roots", root_.root_pem());
  source_ = Open().value();
  bool changed = false;
  source_->Subscribe([&](const SpiffeId*) { changed = true; });
  EXPECT_EQ(Load(), first.chain_pem);

  const test::Leaf second = NewLeaf();
  files_.Write("chain", second.chain_pem + "\n");
  ASSERT_TRUE(loop_.RunUntil([&] { return changed; }));
  EXPECT_PRED_FORMAT2(IsSubstring, files_.Path("key"), Load());
  files_.Write("key", second.key_pem);
  EXPECT_EQ(Load(), second.chain_pem);
}

class SpireTest : public SourceTest {
 protected:
  void Use(SpireApi api) { source_ = MakeSpire(api, clock_, channel_, {}, /*seed=*/1); }
  Stream& Newest() { return channel_.streams.back(); }
  void Push(Stream& stream, const google::protobuf::Message& update) {
    stream.Reply(update.SerializeAsString());
    clock_.Advance();
  }

  spire::OwnIdentities Own(const test::Leaf& leaf) {
    spire::OwnIdentities update;
    update.add_identities()->set_uri("spiffe://cluster.local/unrelated");
    auto& own = *update.add_identities();
    own.set_uri(id_.uri());
    own.set_chain(DerOf(leaf.chain_pem));
    own.set_key(DerOf(leaf.key_pem, "PRIVATE KEY"));
    own.set_roots(DerOf(root_.root_pem() + test::Authority::Root("next").root_pem()));
    return update;
  }
  static void Add(spire::SelectedIdentities& update, const test::Leaf& leaf, std::string account,
                  int expires_at) {
    auto& added = *update.add_identities();
    added.set_key(DerOf(leaf.key_pem, "PRIVATE KEY"));
    auto& certificate = *added.mutable_certificate();
    certificate.add_chain(DerOf(leaf.chain_pem));
    certificate.set_expires_at(expires_at);
    certificate.mutable_name()->set_trust_domain("cluster.local");
    certificate.mutable_name()->set_path("/ns/default/sa/" + std::move(account));
  }
  std::string Selectors() {
    spire::Selection selection;
    EXPECT_TRUE(selection.ParseFromString(Newest().received.at(0)));
    std::string text;
    for (const auto& each : selection.selectors()) text += each.type() + ":" + each.value() + " ";
    return text;
  }
};

TEST_F(SpireTest, AFetchWaitsForTheAgentAndRotationIsAnnounced) {
  Use(SpireApi::kWorkload);
  Fetch();
  EXPECT_EQ(Got(), "nothing yet");
  const test::Leaf first = NewLeaf();
  Push(Newest(), Own(first));
  EXPECT_EQ(Got(), first.chain_pem);
  EXPECT_EQ(Credentials().roots().size(), 2);

  source_->Subscribe([this](const SpiffeId*) { result_.reset(); });
  const test::Leaf second = NewLeaf();
  Push(Newest(), Own(second));
  EXPECT_EQ(Got(), "nothing yet");
  Fetch();
  EXPECT_EQ(Got(), second.chain_pem);
}

TEST_F(SpireTest, AFetchThatFindsNothingSaysWhy) {
  Use(SpireApi::kWorkload);
  Push(Newest(), spire::OwnIdentities());
  Fetch();
  clock_.Advance(kSvidWait);
  EXPECT_EQ(Got(), "the SPIRE agent has no SVID for it");
  Newest().End(kFailed, "PERMISSION_DENIED");
  Fetch();
  clock_.Advance(kSvidWait);
  EXPECT_EQ(Got(), "the SPIRE agent: PERMISSION_DENIED");
}

TEST_F(SpireTest, ResubscribesAfterGarbageOrSilenceAndKeepsTheLastSvid) {
  Use(SpireApi::kWorkload);
  const test::Leaf leaf = NewLeaf();
  Push(Newest(), Own(leaf));
  Newest().Reply("\xff");
  clock_.Advance(1s);
  EXPECT_EQ(channel_.streams.size(), 2);
  clock_.Advance(kFirstUpdateDeadline + 1s);
  EXPECT_EQ(channel_.streams.size(), 3);
  Fetch();
  EXPECT_EQ(Got(), leaf.chain_pem);
}

TEST_F(SpireTest, SelectsByNamespaceAccountAndThePodsThatHaveThem) {
  Use(SpireApi::kDelegated);
  source_->AddPod({"one", "default", "web"});
  source_->AddPod({"stranger", "other", "web"});
  Fetch();
  EXPECT_EQ(Selectors(), "k8s:ns:default k8s:sa:web k8s:pod-uid:one ");
  source_->RemovePod("one");
  source_->AddPod({"two", "default", "web"});
  EXPECT_EQ(Selectors(), "k8s:ns:default k8s:sa:web k8s:pod-uid:two ");
  fetch_.reset();
  source_->Release(id_);
  EXPECT_FALSE(Newest().open);
}

TEST_F(SpireTest, TakesTheLongestLivedSvidOfTheIdentityAndOnlyItsOwnDomainsRoots) {
  Use(SpireApi::kDelegated);
  Stream& bundle_stream = Newest();
  Fetch();
  const test::Leaf wanted = NewLeaf();
  spire::SelectedIdentities svids;
  Add(svids, NewLeaf(), "web", 1);
  Add(svids, wanted, "web", 2);
  Add(svids, NewLeaf(), "other", 3);
  Push(Newest(), svids);
  EXPECT_EQ(Got(), "nothing yet");

  spire::Bundles bundles;
  (*bundles.mutable_roots())["spiffe://cluster.local"] = DerOf(root_.root_pem());
  (*bundles.mutable_roots())["spiffe://partner"] = DerOf(test::Authority::Root("p").root_pem());
  Push(bundle_stream, bundles);
  EXPECT_EQ(Got(), wanted.chain_pem);
  ASSERT_EQ(Credentials().roots().size(), 1);
  EXPECT_EQ(Credentials().roots().front().pem, root_.root_pem());
}

using RevocationWatchTest = SourceTest;

TEST_F(RevocationWatchTest, RecoversFromABadStartAndKeepsTheLastGoodList) {
  const auto own = root_.MakeCredentials(id_);
  std::shared_ptr<const tls::RevocationList> list;
  files_.Write("crl", "garbage");
  const RevocationWatch watch(
      loop_.io(), files_.Path("crl"), [&](const auto& got) { list = got; }, 1ms);
  EXPECT_FALSE(watch.current() || list);

  files_.Write("crl", root_.Revoke({own->chain().front().pem}));
  ASSERT_TRUE(loop_.RunUntil([&] { return watch.current(); }));
  files_.Remove("crl");
  ASSERT_TRUE(loop_.RunUntil([&] { return !watch.current(); }));
  EXPECT_FALSE(CheckNotRevoked(*own, *list));
  EXPECT_TRUE(CheckNotRevoked(*root_.MakeCredentials(id_), *list));
}

TEST_F(RevocationWatchTest, RetriesAFailedReadWithoutNewsOfAChange) {
  files_.Write("crl", "garbage");
  const RevocationWatch watch(
      loop_.io(), files_.Path("crl"), [](const auto&) {}, /*debounce=*/1h, /*retry=*/1ms);
  EXPECT_FALSE(watch.current());
  files_.Write("crl", root_.Revoke({}));
  EXPECT_TRUE(loop_.RunUntil([&] { return watch.current(); }));
}

TEST_F(RevocationWatchTest, NoFileAtAllIsOrdinary) {
  const RevocationWatch watch(loop_.io(), files_.Path("crl"), [](const auto&) { ADD_FAILURE(); });
  EXPECT_TRUE(watch.current());
}

TEST_F(RevocationWatchTest, AnAbsenceIsAMistakeUnlessTheDirectoryIsAnEmptyVolume) {
  EXPECT_FALSE(ReadRevocations(files_.Path("absent/crl")));
  files_.Write("..data/.keep", "");
  const RevocationWatch watch(
      loop_.io(), files_.Path("clr"), [](const auto&) {}, /*debounce=*/1h, /*retry=*/1ms);
  EXPECT_TRUE(watch.current());
  files_.Write("crl", root_.Revoke({}));
  EXPECT_TRUE(loop_.RunUntil([&] { return !watch.current(); }));
}

}  // namespace
}  // namespace culvert::identity
