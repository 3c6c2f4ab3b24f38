about: The PROXY header goes to every port, to some, or to none.
steps:
  - step: every port
    pods: {web-1: {node: node-1}, web-2: {node: node-2}}
    apply:
      web:
        annotations: {type: nlb-ip, proxy-protocol: "*"}
        ports:
          - {name: http, port: 80, targetPort: 8080}
          - {name: https, port: 443, targetPort: 8443}
  - step: one port
    apply:
      web:
        annotations: {proxy-protocol: null, proxy-protocol-per-target-group: "443"}
  - step: none
    apply:
      web:
        annotations: {proxy-protocol-per-target-group: null}
