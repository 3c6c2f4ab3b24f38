about: A live load balancer becomes dual-stack, and keeps its IPv4 targets.
ipv6: true
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2}}
    apply:
      web:
        annotations: {type: nlb-ip, scheme: internet-facing}
        ports: [{name: http, port: 80, targetPort: 8080}]
  - step: dual-stack
    apply:
      web:
        annotations: {ip-address-type: dualstack}
