about: Targets follow the pods of a ClusterIP Service.
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2}}
    apply:
      web: {type: ClusterIP, ports: [{name: http, port: 80, targetPort: 8080}]}
    ingresses:
      shop:
        annotations: {scheme: internet-facing, target-type: ip}
        rules: {shop.example.com: {/: "web:http"}}
  - step: a pod starts
    pods: {web-3: {node: node-3}}
  - step: one terminates and one goes
    pods: {web-1: {state: terminating}, web-2: {state: gone}}
