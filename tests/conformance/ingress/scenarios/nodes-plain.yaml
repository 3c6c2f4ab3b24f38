about: An Ingress without annotations gets an internal load balancer, whose targets are the nodes.
steps:
  - step: create
    apply:
      web: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30080}]}
    ingresses:
      shop:
        rules: {shop.example.com: {/: "web:80"}}
  - step: a node joins and another leaves
    add_nodes: {node-4: {}}
    remove_nodes: [node-1]
  - step: restart
    controller: restart
    unchanged: true
