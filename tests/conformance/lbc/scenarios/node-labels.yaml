about: Only the nodes with the named labels are targets.
steps:
  - step: create
    label_nodes: {node-1: {pool: edge}}
    apply:
      web:
        loadBalancerClass: service.k8s.aws/nlb
        annotations: {scheme: internet-facing, target-node-labels: pool=edge}
        ports: [{port: 80, nodePort: 30080}]
  - step: the label moves
    label_nodes: {node-2: {pool: edge}, node-1: {pool: null}}
