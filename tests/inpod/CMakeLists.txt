culvert_test(culvert_inpod_zds Boost::headers)
