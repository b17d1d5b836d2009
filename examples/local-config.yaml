# A mesh of three machines with no control plane: a shop, and a database with two replicas that only
# the shop may reach. Every machine gets this same file. See docs/local-config.md.

workloads:
- uid: shop
  name: shop
  namespace: retail
  serviceAccount: shop
  workloadIps: [192.0.2.10]
  protocol: HBONE
  locality: {region: eu, zone: a, subzone: ""}
  services: {}

- uid: db-a
  name: db-a
  namespace: retail
  serviceAccount: db
  workloadIps: [192.0.2.20]
  protocol: HBONE
  locality: {region: eu, zone: a, subzone: ""}
  authorizationPolicies: [retail/shop-only]
  services:
    retail/db.retail.example:
      5432: 5432

- uid: db-b
  name: db-b
  namespace: retail
  serviceAccount: db
  workloadIps: [192.0.2.21]
  protocol: HBONE
  locality: {region: eu, zone: b, subzone: ""}
  authorizationPolicies: [retail/shop-only]
  services:
    retail/db.retail.example:
      5432: 5432

services:
- name: db
  namespace: retail
  hostname: db.retail.example
  vips: [/198.51.100.1]
  ports:
    5432: 5432
  # The replica in the client's zone, for as long as it answers.
  loadBalancer:
    mode: Failover
    routingPreferences: [Region, Zone]
    healthPolicy: OnlyHealthy

policies:
- name: shop-only
  namespace: retail
  scope: WorkloadSelector
  action: Allow
  dryRun: false
  rules:
  # One rule, of one clause, of one match.
  - - - principals:
        - !Exact cluster.local/ns/retail/sa/shop
        destinationPorts: [5432]
