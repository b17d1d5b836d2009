# Required: where you pushed the image, with its tag.
image: ""
imagePullSecrets: []

# The DaemonSet's name. istioctl looks for "ztunnel", and Istio's dashboard for pods named "ztunnel-*".
# Beside Istio's own DaemonSet, use "ztunnel-culvert".
name: ztunnel

serviceAccount:
  # istiod issues workloads' certificates only to the accounts in its CA_TRUSTED_NODE_ACCOUNTS.
  name: ztunnel
  # Set it to false while Istio's ztunnel chart owns the account.
  create: true

istio:
  address: istiod.istio-system.svc:15012
  clusterId: Kubernetes
  network: ""
  rootConfigMap: istio-ca-root-cert
  # A ConfigMap with the key ca-crl.pem, such as istio-ca-crl, turns on revocation.
  crlConfigMap: ""

# Further settings, by variable. They override those that the chart derives.
env: {}

# Open connections get all but 5 s of this to finish when a pod is replaced.
terminationGracePeriodSeconds: 30

# To confine culvert and still allow io_uring, copy deploy/seccomp.json to each node as
# /var/lib/kubelet/seccomp/culvert.json, and set {type: Localhost, localhostProfile: culvert.json}.
seccompProfile: {}

resources:
  requests: {cpu: 200m, memory: 256Mi}

nodeSelector: {}
affinity: {}
# A node without a proxy cannot start pods of the mesh, so no taint keeps it away.
tolerations:
  - operator: Exists
podLabels: {}
podAnnotations: {}
