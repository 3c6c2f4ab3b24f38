about: Additional tags go on every resource of the Service's, and go again.
steps:
  - step: create
    pods: {web-1: {node: node-1}, web-2: {node: node-2}}
    apply:
      web:
        annotations: {type: nlb-ip, additional-resource-tags: "team=shop, stage=test"}
        ports: [{name: http, port: 80, targetPort: 8080}]
  - step: one changes and one goes
    apply:
      web:
        annotations: {additional-resource-tags: team=checkout}
