apiVersion: v2
name: elbow-relay
description: Publishes a cluster's Services and Nodes to elbow, and writes the results back
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
keywords: [aws, load-balancer, routes]
