about: Capacity is reserved once the load balancer is active, and 0 gives it back.
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2}}
    apply:
      web:
        annotations: {type: nlb-ip}
        ports: [{name: http, port: 80, targetPort: 8080}]
  - step: reserve
    apply:
      web:
        annotations: {minimum-load-balancer-capacity: CapacityUnits=9000}
  - step: reset
    apply:
      web:
        annotations: {minimum-load-balancer-capacity: CapacityUnits=0}
