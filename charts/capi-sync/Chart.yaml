apiVersion: v2
name: capi-sync
description: Keeps Node labels, annotations and taints right across a Cluster API fleet
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
