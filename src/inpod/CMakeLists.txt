culvert_library(inpod
  SOURCES listeners.cc pod.cc sockets.cc steering.cc
  PUBLIC culvert_base)

# Apart, so that the data path links neither protobuf nor Asio.
culvert_library(zds
  SOURCES roster.cc zds_client.cc zds_message.cc
  PUBLIC culvert_inpod
  PRIVATE culvert_proto_zds Boost::headers)
