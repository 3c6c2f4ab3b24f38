about: A Service changes its targets from nodes to pods, and keeps its load balancer.
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2}}
    apply:
      web:
        loadBalancerClass: service.k8s.aws/nlb
        annotations: {scheme: internet-facing}
        ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30080}]
  - step: pods
    apply:
      web:
        annotations: {nlb-target-type: ip}
