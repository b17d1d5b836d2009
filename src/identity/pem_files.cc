#include "identity/pem_files.h"

#include <utility>
#include <vector>

#include "base/read_file.h"
#include "identity/material.h"
#include "tls/x509/chain.h"

namespace culvert::identity {
namespace {

CredentialsResult LoadPemFiles(const PemFiles& files, const tls::Policy& policy,
                               CredentialsCache& cache) {
  const Result<std::string> chain = ReadFile(files.chain, kMaxPemFileBytes);
  if (!chain) return std::unexpected(chain.error());
  const Result<std::string> roots = ReadFile(files.roots, kMaxPemFileBytes);
  if (!roots) return std::unexpected(roots.error());
  const Result<tls::PrivateKey> key = ReadKeyFile(files.key);
  if (!key) return std::unexpected(key.error());

  const auto ordered = tls::ChainOfKey(*key, *chain);
  if (!ordered) {
    return FailWith(fmt::format("{} (with the key {})", files.chain, files.key), ordered.error());
  }
  std::string chain_pem;
  for (const tls::Certificate& each : *ordered) chain_pem += tls::ToPem(*each);
  CredentialsResult made = cache.Get(*key, chain_pem, *roots, policy);
  if (made) return made;
  return FailWith(fmt::format("{} and {}", files.chain, files.roots), made.error());
}

class PemFileSource final : public Source {
 public:
  PemFileSource(boost::asio::io_context& io, PemFiles files, const tls::Policy& policy,
                Duration debounce)
      : scheduler_(control::MakeScheduler(io)), files_(std::move(files)), policy_(policy) {
    for (const std::string& path : {files_.chain, files_.key, files_.roots}) {
      watches_.push_back(control::WatchFile(io, path, debounce, [this] { Changed(nullptr); }));
    }
  }

  Result<std::unique_ptr<control::Pending>> Fetch(const SpiffeId& /*identity*/,
                                                  Done done) override {
    return scheduler_->After(Duration::zero(),
                             [this, done = std::move(done)]() mutable { done(Load()); });
  }

  [[nodiscard]] CredentialsResult Load() { return LoadPemFiles(files_, policy_, cache_); }

 private:
  std::unique_ptr<control::Scheduler> scheduler_;
  PemFiles files_;
  tls::Policy policy_;
  CredentialsCache cache_;
  std::vector<std::unique_ptr<control::Pending>> watches_;
};

}  // namespace

Result<tls::PrivateKey> ReadKeyFile(const std::string& path) {
  Result<std::string> pem = ReadFile(path, kMaxPemFileBytes);
  if (!pem) return std::unexpected(pem.error());
  Result<tls::PrivateKey> key = tls::PrivateKey::FromPem(*pem);
  Wipe(*pem);
  if (!key) return FailWith(path, key.error());
  return key;
}

CredentialsResult ReadPemFiles(const PemFiles& files, const tls::Policy& policy) {
  CredentialsCache unused;
  return LoadPemFiles(files, policy, unused);
}

Result<std::unique_ptr<Source>> WatchPemFiles(boost::asio::io_context& io, PemFiles files,
                                              const tls::Policy& policy, Duration debounce) {
  auto source = std::make_unique<PemFileSource>(io, std::move(files), policy, debounce);
  if (const CredentialsResult loaded = source->Load(); !loaded) {
    return std::unexpected(loaded.error());
  }
  return source;
}

}  // namespace culvert::identity
