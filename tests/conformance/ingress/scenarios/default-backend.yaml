about: The default backend is the listener's default action. Without one, that is a 404.
steps:
  - step: create
    apply:
      web: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30080}]}
      api: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30081}]}
    ingresses:
      shop:
        annotations:
          target-group-attributes: deregistration_delay.timeout_seconds=0
        defaultBackend: web:80
  - step: add a rule without a host
    ingresses:
      shop:
        rules: {"": {/api: "api:80"}}
  - step: remove the default backend
    ingresses:
      shop: {defaultBackend: null}
