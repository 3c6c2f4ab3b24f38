about: A rule shares its requests between two Services, until one of them has all.
steps:
  - step: create
    apply:
      blue: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30080}]}
      green: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30081}]}
    ingresses:
      shop:
        rules: {shop.example.com: {/: split}}
        annotations:
          target-group-attributes: deregistration_delay.timeout_seconds=0
          actions.split:
            type: forward
            forwardConfig:
              targetGroups:
                - {serviceName: blue, servicePort: 80, weight: 90}
                - {serviceName: green, servicePort: 80, weight: 10}
  - step: shift, with stickiness
    ingresses:
      shop:
        annotations:
          actions.split:
            type: forward
            forwardConfig:
              targetGroups:
                - {serviceName: blue, servicePort: 80, weight: 40}
                - {serviceName: green, servicePort: 80, weight: 60}
              targetGroupStickinessConfig: {enabled: true, durationSeconds: 200}
  - step: only green
    ingresses:
      shop:
        annotations: {actions.split: null}
        rules: {shop.example.com: {/: "green:80"}}
