about: TCP and UDP on one port share a listener.
steps:
  - step: create
    pods: {dns-1: {node: node-1}}
    apply:
      dns:
        annotations: {type: nlb-ip, enable-tcp-udp-listener: "true"}
        ports:
          - {name: tcp, port: 53, protocol: TCP, targetPort: 5353}
          - {name: udp, port: 53, protocol: UDP, targetPort: 5353}
