about: TLS ends on the chosen ports, with further certificates for SNI, and can start again.
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2}}
    apply:
      web:
        annotations: {type: nlb-ip, ssl-cert: "$(cert:one),$(cert:two)", ssl-ports: https}
        ports:
          - {name: http, port: 80, targetPort: 8080}
          - {name: https, port: 443, targetPort: 8443}
  - step: other certificates and a policy
    apply:
      web:
        annotations:
          ssl-cert: $(cert:one),$(cert:three)
          ssl-negotiation-policy: ELBSecurityPolicy-TLS-1-2-2017-01
