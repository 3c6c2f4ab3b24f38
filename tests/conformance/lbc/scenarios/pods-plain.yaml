about: A Service with pod targets gets an internal load balancer, which goes when it does.
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2}}
    apply:
      web:
        loadBalancerClass: service.k8s.aws/nlb
        annotations: {nlb-target-type: ip}
        ports: [{name: http, port: 80, targetPort: 8080}]
  - step: delete
    delete: [web]
