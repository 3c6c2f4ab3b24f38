about: Named groups replace the load balancer's own. The nodes' rules are written only on request.
steps:
  - step: create
    apply:
      web:
        loadBalancerClass: service.k8s.aws/nlb
        annotations: {security-groups: "$(sg:front),$(sg:office)"}
        ports: [{port: 80, nodePort: 30080}]
  - step: one by its Name tag, with the nodes' rules
    apply:
      web:
        annotations: {security-groups: front, manage-backend-security-group-rules: "true"}
