about: The load balancer's own group admits the ranges. The field beats the annotation.
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2}}
    apply:
      web:
        annotations:
          type: nlb-ip
          scheme: internet-facing
          service.beta.kubernetes.io/load-balancer-source-ranges: 192.0.2.0/24, 198.51.100.0/24
        ports: [{name: http, port: 80, targetPort: 8080}]
  - step: the field, and path MTU discovery
    apply:
      web:
        annotations: {enable-icmp-for-path-mtu-discovery: "on"}
        loadBalancerSourceRanges: [203.0.113.0/24]
