#include "identity/istio_ca.h"

#include <optional>
#include <string>
#include <utility>

#include "ca.pb.h"

namespace culvert::identity {
namespace {

constexpr std::string_view kCreateCertificate =
    "/istio.v1.auth.IstioCertificateService/CreateCertificate";

class CaFetch final : public control::Pending {
 public:
  CaFetch(control::Channel& channel, std::string request, tls::PrivateKey key, tls::Policy policy,
          Source::Done done)
      : key_(std::move(key)),
        policy_(policy),
        done_(std::move(done)),
        call_(channel.Start(
            kCreateCertificate,
            {.on_message = [this](control::Message message) { OnAnswer(std::move(message)); },
             .on_end =
                 [this](const control::CallEnd& end) {
                   std::exchange(done_, nullptr)(Conclude(end));
                 }})) {
    call_->Send(std::move(request));
    call_->EndSending();
  }

 private:
  void OnAnswer(control::Message message) {
    if (!answer_) {
      answer_ = std::move(message);
      return;
    }
    call_.reset();
    std::exchange(done_, nullptr)(Fail("the CA sent more than one answer"));
  }

  [[nodiscard]] CredentialsResult Conclude(const control::CallEnd& end) const {
    if (end.kind != control::CallEnd::Kind::kOk) return Fail("the CA call failed: {}", end.cause);
    if (!answer_) return Fail("the CA sent no answer");
    istio::v1::auth::IstioCertificateResponse response;
    const std::string_view bytes = answer_->bytes();
    if (!response.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
      return Fail("the CA's answer cannot be decoded");
    }
    const int last = response.cert_chain_size() - 1;
    if (last < 1) return Fail("the CA's answer lacks a leaf or a root");
    std::string chain;
    for (int i = 0; i < last; ++i) chain += response.cert_chain(i) + "\n";
    CredentialsResult made =
        tls::Credentials::Make(key_, chain, response.cert_chain(last), policy_);
    if (!made) return FailWith("the CA's answer is unusable", made.error());
    return made;
  }

  tls::PrivateKey key_;
  tls::Policy policy_;
  Source::Done done_;
  std::optional<control::Message> answer_;
  std::unique_ptr<control::Call> call_;
};

class IstioCa final : public Source {
 public:
  IstioCa(control::Channel& channel, const IstioCaOptions& options)
      : channel_(channel), options_(options) {}

  Result<std::unique_ptr<control::Pending>> Fetch(const SpiffeId& identity, Done done) override {
    Result<tls::PrivateKey> key = tls::PrivateKey::Generate();
    if (!key) return std::unexpected(key.error());
    const Result<std::string> csr = key->MakeCsr(identity);
    if (!csr) return std::unexpected(csr.error());

    istio::v1::auth::IstioCertificateRequest request;
    request.set_csr(*csr);
    request.set_validity_duration(options_.lifetime.count());
    if (options_.impersonate) {
      auto& metadata = *request.mutable_metadata()->mutable_fields();
      metadata["ImpersonatedIdentity"].set_string_value(identity.uri());
    }
    return std::make_unique<CaFetch>(channel_, request.SerializeAsString(), *std::move(key),
                                     options_.tls_policy, std::move(done));
  }

 private:
  control::Channel& channel_;
  IstioCaOptions options_;
};

}  // namespace

std::unique_ptr<Source> MakeIstioCa(control::Channel& channel, const IstioCaOptions& options) {
  return std::make_unique<IstioCa>(channel, options);
}

}  // namespace culvert::identity
