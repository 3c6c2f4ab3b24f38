about: Under the Local policy nodes are checked on healthCheckNodePort, and pods as ever.
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2}}
    apply:
      web:
        annotations: {type: nlb-ip}
        externalTrafficPolicy: Local
        healthCheckNodePort: 30098
        ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30081}]
      edge:
        loadBalancerClass: service.k8s.aws/nlb
        externalTrafficPolicy: Local
        healthCheckNodePort: 30099
        ports: [{port: 80, nodePort: 30080}]
