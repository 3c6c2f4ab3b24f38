about: One listener has an idle timeout of its own.
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2}}
    apply:
      web:
        annotations: {type: nlb-ip, listener-attributes.TCP-443: tcp.idle_timeout.seconds=3600}
        ports:
          - {name: http, port: 80, targetPort: 8080}
          - {name: https, port: 443, targetPort: 8443}
  - step: another value, and the other listener
    apply:
      web:
        annotations:
          listener-attributes.TCP-443: tcp.idle_timeout.seconds=600
          listener-attributes.TCP-80: tcp.idle_timeout.seconds=60
