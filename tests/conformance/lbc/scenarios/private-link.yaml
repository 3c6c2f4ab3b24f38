about: PrivateLink traffic is exempt from the load balancer's groups, and then is not.
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2}}
    apply:
      web:
        annotations: {type: nlb-ip, inbound-sg-rules-on-private-link-traffic: "off"}
        ports: [{name: http, port: 80, targetPort: 8080}]
  - step: enforced
    apply:
      web:
        annotations: {inbound-sg-rules-on-private-link-traffic: "on"}
