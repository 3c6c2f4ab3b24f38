about: A load balancer has the name that it is given, and is never renamed.
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2}}
    apply:
      web:
        annotations: {type: nlb-ip, name: shop-web}
        ports: [{name: http, port: 80, targetPort: 8080}]
  - step: another name
    unchanged: true
    apply:
      web:
        annotations: {name: shop-front}
