about: Each way to name a scheme, on Services that are claimed by annotation. `scheme` wins.
steps:
  - step: create
    apply:
      public:
        annotations: {type: external, nlb-target-type: instance, scheme: internet-facing}
        ports: [{port: 80, nodePort: 30080}]
      legacy:
        annotations: {type: external, nlb-target-type: instance, internal: "false"}
        ports: [{port: 80, nodePort: 30081}]
      both:
        annotations: {type: external, nlb-target-type: instance, scheme: internal, internal: "false"}
        ports: [{port: 80, nodePort: 30082}]
