about: The load balancer's group admits the named ranges, or everyone, in each family that it has.
ipv6: true
steps:
  - step: create
    apply:
      web: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30080}]}
    ingresses:
      shop:
        rules: {shop.example.com: {/: "web:80"}}
        annotations:
          scheme: internet-facing
          inbound-cidrs: 192.0.2.0/24, 198.51.100.0/24
  - step: dual-stack, with other ranges and another port
    ingresses:
      shop:
        annotations:
          ip-address-type: dualstack
          inbound-cidrs: 192.0.2.0/24, 2001:db8:ff::/48
          listen-ports: [{HTTP: 80}, {HTTP: 8080}]
  - step: everyone, without public IPv4
    ingresses:
      shop:
        annotations:
          ip-address-type: dualstack-without-public-ipv4
          inbound-cidrs: null
