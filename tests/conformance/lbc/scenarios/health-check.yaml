about: Every part of the check can be set, and changed in place.
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2}}
    apply:
      web:
        annotations:
          type: nlb-ip
          healthcheck-protocol: http
          healthcheck-port: "8081"
          healthcheck-path: /ready
        ports: [{name: http, port: 80, targetPort: 8080}]
  - step: the rest
    apply:
      web:
        annotations:
          healthcheck-port: traffic-port
          healthcheck-success-codes: "200,204"
          healthcheck-interval: "20"
          healthcheck-timeout: "5"
          healthcheck-healthy-threshold: "2"
          healthcheck-unhealthy-threshold: "4"
