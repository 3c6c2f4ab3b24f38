about: With ssl-redirect, the HTTP listener has no rules and redirects everything.
steps:
  - step: create
    apply:
      web: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30080}]}
    ingresses:
      shop:
        rules: {shop.example.com: {/: "web:80"}}
        annotations:
          scheme: internet-facing
          certificate-arn: $(cert:one)
          listen-ports: [{HTTP: 80}, {HTTPS: 443}]
  - step: redirect
    ingresses:
      shop:
        annotations:
          ssl-redirect: "443"
  - step: serve HTTP again
    ingresses:
      shop:
        annotations:
          ssl-redirect: null
