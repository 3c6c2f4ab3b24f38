about: Exact paths come first, then prefixes from the longest, and then patterns.
steps:
  - step: create
    apply:
      web: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30080}]}
      api: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30081}]}
    ingresses:
      shop:
        rules:
          shop.example.com:
            ImplementationSpecific /img/*.png: web:80
            /cart: web:80
            /api/v1/: api:80
            Exact /login: api:80
  - step: add a path in the middle, and another host
    ingresses:
      shop:
        rules:
          shop.example.com:
            ImplementationSpecific /img/*.png: web:80
            /cart: web:80
            /api/v1/: api:80
            /orders: api:80
            Exact /login: api:80
          "*.example.org": {/: "web:80"}
  - step: remove paths, and give one another backend
    ingresses:
      shop:
        rules:
          shop.example.com: {/cart: "api:80", /orders: "api:80"}
          "*.example.org": {/: "web:80"}
