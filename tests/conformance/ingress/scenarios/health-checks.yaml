about: Checks change in place, and a Service's annotations beat the Ingress's. One backend is gRPC.
steps:
  - step: create
    pods: {web-1: {node: node-1}, api-1: {node: node-2}}
    apply:
      web: {type: ClusterIP, ports: [{name: http, port: 80, targetPort: 8080}]}
      api:
        type: ClusterIP
        ports: [{name: grpc, port: 80, targetPort: 8090}]
        annotations: {alb.ingress.kubernetes.io/backend-protocol-version: GRPC}
    ingresses:
      shop:
        annotations: {target-type: ip, certificate-arn: $(cert:one)}
        rules:
          shop.example.com: {/: "web:80"}
          api.example.com: {/: "api:80"}
  - step: change the checks
    apply:
      api:
        annotations:
          alb.ingress.kubernetes.io/healthcheck-path: /grpc.health.v1.Health/Check
          alb.ingress.kubernetes.io/success-codes: 0-5
    ingresses:
      shop:
        annotations:
          healthcheck-path: /healthz
          healthcheck-interval-seconds: "20"
          healthcheck-timeout-seconds: "8"
          healthy-threshold-count: "3"
          unhealthy-threshold-count: "4"
          success-codes: 200-299
  - step: check another port
    apply:
      web:
        annotations:
          alb.ingress.kubernetes.io/healthcheck-port: "9000"
          alb.ingress.kubernetes.io/healthcheck-protocol: HTTPS
