about: The load balancer's attributes are written by key. The older annotations beat them.
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2}}
    apply:
      web:
        annotations:
          type: nlb-ip
          attributes: >-
            load_balancing.cross_zone.enabled=true,
            dns_record.client_routing_policy=availability_zone_affinity
        ports: [{name: http, port: 80, targetPort: 8080}]
  - step: the older annotations
    apply:
      web:
        annotations:
          cross-zone-load-balancing-enabled: "false"
          access-log-enabled: "true"
          access-log-s3-bucket-name: $(bucket:logs)
          access-log-s3-bucket-prefix: web
