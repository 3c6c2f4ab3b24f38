about: Subnets are named by id or by Name tag, and one can join later.
steps:
  - step: create
    apply:
      web:
        loadBalancerClass: service.k8s.aws/nlb
        annotations: {scheme: internet-facing, subnets: "$(subnet:public-a), $(subnet:public-b)"}
        ports: [{port: 80, nodePort: 30080}]
  - step: a third, by name
    apply:
      web:
        annotations: {subnets: "public-a,public-b,public-c"}
