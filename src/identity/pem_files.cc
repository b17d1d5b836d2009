#include "identity/pem_files.h"

#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/read_file.h"
#include "identity/material.h"

namespace culvert::identity {
namespace {

// The limit has room for several hundred certificates.
constexpr std::size_t kMaxPemFileBytes = 4 * kMiB;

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

  [[nodiscard]] CredentialsResult Load() {
    const Result<std::string> chain = ReadFile(files_.chain, kMaxPemFileBytes);
    if (!chain) return std::unexpected(chain.error());
    const Result<std::string> roots = ReadFile(files_.roots, kMaxPemFileBytes);
    if (!roots) return std::unexpected(roots.error());
    Result<std::string> key_pem = ReadFile(files_.key, kMaxPemFileBytes);
    if (!key_pem) return std::unexpected(key_pem.error());
    const Result<tls::PrivateKey> key = tls::PrivateKey::FromPem(*key_pem);
    Wipe(*key_pem);
    if (!key) return FailWith(files_.key, key.error());

    CredentialsResult made = cache_.Get(*key, *chain, *roots, policy_);
    if (made) return made;
    return FailWith(fmt::format("{}, {} and {}", files_.chain, files_.key, files_.roots),
                    made.error());
  }

 private:
  std::unique_ptr<control::Scheduler> scheduler_;
  PemFiles files_;
  tls::Policy policy_;
  CredentialsCache cache_;
  std::vector<std::unique_ptr<control::Pending>> watches_;
};

}  // namespace

Result<std::unique_ptr<Source>> WatchPemFiles(boost::asio::io_context& io, PemFiles files,
                                              const tls::Policy& policy, Duration debounce) {
  auto source = std::make_unique<PemFileSource>(io, std::move(files), policy, debounce);
  if (const CredentialsResult loaded = source->Load(); !loaded) {
    return std::unexpected(loaded.error());
  }
  return source;
}

}  // namespace culvert::identity
