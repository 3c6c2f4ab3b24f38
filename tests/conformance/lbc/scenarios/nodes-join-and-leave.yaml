about: Targets follow the Nodes.
steps:
  - step: create
    apply:
      web:
        loadBalancerClass: service.k8s.aws/nlb
        annotations: {scheme: internet-facing}
        ports: [{port: 80, nodePort: 30080}]
  - step: one joins
    add_nodes: {node-4: {}}
  - step: one leaves and one is excluded
    remove_nodes: [node-1]
    label_nodes: {node-2: {node.kubernetes.io/exclude-from-external-load-balancers: ""}}
