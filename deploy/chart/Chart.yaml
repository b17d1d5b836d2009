apiVersion: v2
name: culvert
description: A node proxy for Istio's ambient mesh, in place of ztunnel or beside it
type: application
version: 0.2.0
appVersion: 0.2.0
