culvert_test(culvert_admin_profiles culvert_admin_views culvert_inpod culvert_proto_profile
             culvert_telemetry culvert_xds_local Boost::headers ZLIB::ZLIB)
