about: A TLS listener has an ALPN policy, and speaks TLS to the nodes.
steps:
  - step: create
    apply:
      web:
        loadBalancerClass: service.k8s.aws/nlb
        annotations: {ssl-cert: $(cert:one), alpn-policy: HTTP2Preferred, backend-protocol: ssl}
        ports: [{port: 443, nodePort: 30443}]
  - step: another policy
    apply:
      web:
        annotations: {alpn-policy: HTTP2Only}
