about: A dual-stack load balancer has fixed IPv6 addresses, and an IPv6 Service has IPv6 targets.
ipv6: true
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2}}
    apply:
      web:
        annotations:
          type: nlb-ip
          scheme: internet-facing
          ip-address-type: dualstack
          ipv6-addresses: 2001:db8:0:2::50, 2001:db8::50, 2001:db8:0:1::50
        ipFamilies: [IPv6]
        ports: [{name: http, port: 80, targetPort: 8080}]
