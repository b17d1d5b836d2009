culvert_test(culvert_control_grpc culvert_xds culvert_xds_local culvert_proto_authorization culvert_proto_discovery
             Boost::headers)
target_compile_definitions(xds_test PRIVATE EXAMPLES="${PROJECT_SOURCE_DIR}/examples")
