about: A named targetPort may be another number in each pod.
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2, port: 9090}}
    apply:
      web:
        annotations: {type: nlb-ip}
        ports: [{name: web, port: 80, targetPort: http}]
  - step: one number is no longer used
    pods: {web-1: {state: gone}}
