about: Target groups have attributes in common, and a port's own win.
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2}}
    apply:
      web:
        annotations:
          type: nlb-ip
          target-group-attributes: deregistration_delay.timeout_seconds=30,stickiness.enabled=true
          target-group-attributes.443: >-
            deregistration_delay.timeout_seconds=120,preserve_client_ip.enabled=true
        ports:
          - {name: http, port: 80, targetPort: 8080}
          - {name: https, port: 443, targetPort: 8443}
  - step: another value
    apply:
      web:
        annotations:
          target-group-attributes: deregistration_delay.timeout_seconds=45,stickiness.enabled=false
