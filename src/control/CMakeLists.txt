culvert_library(control
  SOURCES call_headers.cc channel_options.cc file_watch.cc grpc_call.cc grpc_channel.cc
          grpc_connection.cc library_logs.cc link.cc message.cc name_lookup.cc read_file.cc
          scheduler.cc server_trust.cc
  PUBLIC culvert_base culvert_tls
  PRIVATE Boost::headers OpenSSL::SSL PkgConfig::GRPC PkgConfig::PROTOBUF)
