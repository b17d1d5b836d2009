culvert_library(PUBLIC culvert_inpod PRIVATE culvert_proto_zds Boost::headers)
