/
+
uid-pod-link4poddefault"pod2