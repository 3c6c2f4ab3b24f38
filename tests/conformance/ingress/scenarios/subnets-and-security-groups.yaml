about: Subnets and security groups are named by id or by their Name tag.
steps:
  - step: create
    apply:
      web: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30080}]}
    ingresses:
      shop:
        rules: {shop.example.com: {/: "web:80"}}
        annotations:
          scheme: internet-facing
          subnets: $(subnet:public-a),$(subnet:public-b)
          security-groups: $(sg:edge),$(sg:office)
  - step: by name, with the nodes' rules
    ingresses:
      shop:
        annotations:
          subnets: public-b,public-c
          security-groups: edge
          manage-backend-security-group-rules: "true"
