culvert_test(culvert_cli)
