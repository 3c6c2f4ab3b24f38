about: Services share one node rule, from the lowest port to the highest.
steps:
  - step: create
    apply:
      low:
        loadBalancerClass: service.k8s.aws/nlb
        ports: [{port: 80, nodePort: 30080}]
      high:
        loadBalancerClass: service.k8s.aws/nlb
        ports: [{port: 80, nodePort: 31080}]
  - step: delete one
    delete: [high]
