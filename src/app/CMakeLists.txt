culvert_library(
  PUBLIC culvert_config culvert_machine
  PRIVATE culvert_app_process culvert_admin_profiles culvert_admin_views culvert_control_grpc culvert_handover
          culvert_identity culvert_inpod_zds culvert_xds culvert_xds_local Boost::headers
          OpenSSL::Crypto)
