about: Nodes are the default targets. The load balancer goes when the Service changes its type.
steps:
  - step: create
    apply:
      shop-front/web-storefront:
        loadBalancerClass: service.k8s.aws/nlb
        ports: [{port: 80, nodePort: 30080}]
  - step: no longer a LoadBalancer
    apply:
      shop-front/web-storefront: {type: NodePort, loadBalancerClass: null}
