about: >-
  A class's IngressClassParams beat an Ingress's annotations. The old annotation names a class too,
  and another controller's Ingress is left alone.
steps:
  - step: parameters
    pods: {web-1: {node: node-1}}
    apply:
      web: {type: ClusterIP, ports: [{name: http, port: 80, targetPort: 8080}]}
    class_params:
      public:
        group: {name: edge}
        scheme: internet-facing
        targetType: ip
        inboundCIDRs: [192.0.2.0/24]
        tags: [{key: team, value: platform}]
    ingress_classes: {public: {params: public}}
    ingresses:
      shop:
        ingressClassName: public
        annotations: {scheme: internal, inbound-cidrs: 0.0.0.0/0, tags: "team=shop,app=web"}
        rules: {shop.example.com: {/: "web:80"}}
  - step: change the parameters
    class_params:
      public:
        inboundCIDRs: [198.51.100.0/24]
        loadBalancerAttributes: [{key: idle_timeout.timeout_seconds, value: "120"}]
  - step: the old annotation
    ingresses:
      other:
        ingressClassName: null
        annotations: {kubernetes.io/ingress.class: nginx, target-type: ip}
        rules: {other.example.com: {/: "web:80"}}
      old:
        ingressClassName: null
        annotations: {kubernetes.io/ingress.class: alb, target-type: ip}
        rules: {old.example.com: {/: "web:80"}}
