about: Elastic IPs pair with subnets by position, and private addresses by range.
steps:
  - step: create
    apply:
      public:
        loadBalancerClass: service.k8s.aws/nlb
        annotations:
          scheme: internet-facing
          subnets: $(subnet:public-b),$(subnet:public-a)
          eip-allocations: $(eip:one),$(eip:two)
        ports: [{port: 80, nodePort: 30080}]
      private:
        loadBalancerClass: service.k8s.aws/nlb
        annotations: {private-ipv4-addresses: "10.0.5.50, 10.0.3.50, 10.0.4.50"}
        ports: [{port: 80, nodePort: 30081}]
