about: UDP to nodes and to pods.
steps:
  - step: create
    pods: {dns-1: {node: node-1}}
    apply:
      dns:
        annotations: {type: nlb-ip, healthcheck-port: "8080"}
        allocateLoadBalancerNodePorts: false
        ports: [{name: dns, port: 53, protocol: UDP, targetPort: 5353}]
      syslog:
        loadBalancerClass: service.k8s.aws/nlb
        ports: [{port: 514, protocol: UDP, nodePort: 30514}]
