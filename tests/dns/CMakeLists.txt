culvert_test(culvert_dns PkgConfig::LDNS)
