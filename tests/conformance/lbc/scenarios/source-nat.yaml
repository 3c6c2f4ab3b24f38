about: UDP on a dual-stack load balancer needs source NAT, with AWS's prefixes or one's own.
ipv6: true
steps:
  - step: create
    pods: {dns-1: {node: node-1}}
    apply:
      dns:
        annotations:
          type: nlb-ip
          ip-address-type: dualstack
          subnets: private-a,private-b
          enable-prefix-for-ipv6-source-nat: "on"
          healthcheck-port: "8080"
        ipFamilies: [IPv6]
        ports: [{name: dns, port: 53, protocol: UDP, targetPort: 5353}]
  - step: chosen prefixes
    apply:
      dns:
        annotations: {source-nat-ipv6-prefixes: "2001:db8:0:3:1::/80, 2001:db8:0:4:1::/80"}
