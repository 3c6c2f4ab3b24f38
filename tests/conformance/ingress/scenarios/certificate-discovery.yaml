about: Each host gets the certificate in ACM that matches it.
steps:
  - step: create
    certificates:
      shop: [example.com, shop.example.com]
      wildcard: ["*.example.org"]
      unrelated: [example.org, "*.shop.example.com"]
    apply:
      web: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30080}]}
      api: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30081}]}
    ingresses:
      shop:
        annotations:
          group.name: site
          listen-ports: [{HTTPS: 443}]
        rules: {shop.example.com: {/: "web:80"}}
  - step: a host that a wildcard covers
    ingresses:
      api:
        annotations:
          group.name: site
          group.order: "1"
          listen-ports: [{HTTPS: 443}]
          target-group-attributes: deregistration_delay.timeout_seconds=0
        rules: {api.example.org: {/: "api:80"}}
  - step: its certificate goes with it
    ingresses: {api: null}
