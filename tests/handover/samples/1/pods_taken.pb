"
uid-pod-link4