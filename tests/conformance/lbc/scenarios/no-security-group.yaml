about: Without a group on the load balancer, the pods' nodes admit its subnets.
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2}}
    apply:
      web:
        annotations: {type: nlb-ip, disable-nlb-sg: "true"}
        ports: [{name: http, port: 80, targetPort: 8080}]
  - step: delete
    delete: [web]
