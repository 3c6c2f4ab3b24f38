about: Attributes and tags reach the load balancer, its listener and its target group.
steps:
  - step: create
    apply:
      web: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30080}]}
    ingresses:
      shop:
        rules: {shop.example.com: {/: "web:80"}}
        annotations:
          load-balancer-name: shop-front
          load-balancer-attributes: idle_timeout.timeout_seconds=120,routing.http2.enabled=false
          listener-attributes.HTTP-80: routing.http.response.server.enabled=false
          target-group-attributes: stickiness.enabled=true,stickiness.lb_cookie.duration_seconds=60
          tags: team=shop,stage=test
  - step: change them
    ingresses:
      shop:
        annotations:
          load-balancer-attributes: idle_timeout.timeout_seconds=30,routing.http2.enabled=true
          listener-attributes.HTTP-80: routing.http.response.server.enabled=true
          target-group-attributes: stickiness.enabled=false,stickiness.lb_cookie.duration_seconds=90
          tags: team=web,cost=42
