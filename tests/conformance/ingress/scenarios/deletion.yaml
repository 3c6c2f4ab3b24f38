about: Everything that was made for an Ingress goes with it.
steps:
  - step: create
    apply:
      web: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30080}]}
      api: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30081}]}
    ingresses:
      shop:
        rules: {shop.example.com: {/: "web:80"}}
      api:
        annotations: {group.name: site}
        rules: {api.example.com: {/: "api:80"}}
  - step: delete one
    ingresses: {shop: null}
  - step: delete the last
    ingresses: {api: null}
