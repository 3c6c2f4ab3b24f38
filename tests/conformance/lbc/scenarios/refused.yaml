about: Services that cannot be served get a warning, and nothing in AWS.
steps:
  - step: create
    unchanged: true
    refused: [scheme, addresses, source-nat]
    apply:
      scheme:
        annotations: {type: nlb-ip, scheme: public}
        ports: [{port: 80}]
      addresses:
        annotations: {type: nlb-ip, ipv6-addresses: "2001:db8::50"}
        ports: [{port: 80}]
      source-nat:
        annotations: {type: nlb-ip, enable-prefix-for-ipv6-source-nat: "on"}
        ports: [{port: 80}]
