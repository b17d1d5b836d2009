culvert_test(culvert_identity culvert_test_event_loop culvert_test_pki culvert_proto_ca
             culvert_proto_spire)
