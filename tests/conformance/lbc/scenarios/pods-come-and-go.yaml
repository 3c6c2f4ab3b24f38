about: Targets follow the ready pods.
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2, state: unready}}
    apply:
      web:
        annotations: {type: nlb-ip}
        ports: [{name: http, port: 80, targetPort: 8080}]
  - step: a rollout
    pods: {web-2: {state: ready}, web-3: {node: node-3}, web-1: {state: terminating}}
  - step: none is left
    pods: {web-1: {state: gone}, web-2: {state: gone}, web-3: {state: unready}}
