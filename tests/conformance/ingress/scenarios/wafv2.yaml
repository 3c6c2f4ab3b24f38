about: A web ACL is attached, replaced and removed.
steps:
  - step: create
    apply:
      web: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30080}]}
    ingresses:
      shop:
        rules: {shop.example.com: {/: "web:80"}}
        annotations:
          scheme: internet-facing
          wafv2-acl-arn: $(acl:one)
  - step: replace it
    ingresses:
      shop:
        annotations:
          wafv2-acl-arn: $(acl:two)
  - step: remove it
    ingresses:
      shop:
        annotations:
          wafv2-acl-arn: none
