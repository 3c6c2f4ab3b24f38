about: Ports are added and removed.
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2}}
    apply:
      web:
        annotations: {type: nlb-ip}
        ports:
          - {name: http, port: 80, targetPort: 8080}
          - {name: https, port: 443, targetPort: 8443}
  - step: one comes and one goes
    apply:
      web:
        ports:
          - {name: https, port: 443, targetPort: 8443}
          - {name: admin, port: 9000, targetPort: 9000}
