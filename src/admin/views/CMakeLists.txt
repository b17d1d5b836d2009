culvert_library(
  PUBLIC culvert_config culvert_identity culvert_machine culvert_mesh nlohmann_json::nlohmann_json
  PRIVATE OpenSSL::Crypto culvert_tls_handshake)
