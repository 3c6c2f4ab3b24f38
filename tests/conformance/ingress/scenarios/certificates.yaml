about: The first certificate is the default, and the others are for SNI.
steps:
  - step: create
    apply:
      web: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30080}]}
    ingresses:
      shop:
        rules: {shop.example.com: {/: "web:80"}}
        annotations:
          certificate-arn: $(cert:one),$(cert:two)
  - step: another default and a policy
    ingresses:
      shop:
        annotations:
          certificate-arn: $(cert:three),$(cert:two)
          ssl-policy: ELBSecurityPolicy-TLS-1-2-2017-01
  - step: only the default, on another port
    ingresses:
      shop:
        annotations:
          certificate-arn: $(cert:three)
          listen-ports: [{HTTPS: 8443}]
