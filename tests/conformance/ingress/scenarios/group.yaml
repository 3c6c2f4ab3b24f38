about: The members of a group share a load balancer, and their rules follow group.order.
steps:
  - step: create
    apply:
      web: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30080}]}
      api: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30081}]}
      blog: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30082}]}
    ingresses:
      shop:
        annotations: {group.name: site, group.order: "10", scheme: internet-facing}
        rules: {shop.example.com: {/: "web:80"}}
      api:
        annotations: {group.name: site, group.order: "-5"}
        rules: {shop.example.com: {/api: "api:80"}}
  - step: a member joins between them
    ingresses:
      blog:
        annotations:
          group.name: site
          target-group-attributes: deregistration_delay.timeout_seconds=0
        rules: {shop.example.com: {/blog: "blog:80"}}
  - step: it moves to the front
    ingresses:
      blog:
        annotations: {group.order: "-10"}
  - step: it leaves
    ingresses: {blog: null}
