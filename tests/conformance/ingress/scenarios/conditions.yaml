about: Conditions narrow a rule, or widen its hosts and paths.
steps:
  - step: create
    apply:
      web: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30080}]}
      api: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30081}]}
    ingresses:
      shop:
        annotations:
          conditions.api:
            - {field: http-header, httpHeaderConfig: {httpHeaderName: X-Canary, values: ["on"]}}
            - {field: http-request-method, httpRequestMethodConfig: {values: [GET, HEAD]}}
          conditions.web:
            - {field: host-header, hostHeaderConfig: {values: [www.example.com]}}
            - {field: path-pattern, pathPatternConfig: {values: [/basket]}}
        rules:
          shop.example.com: {Exact /api: "api:80", /cart: "web:80"}
  - step: change one and remove the other
    ingresses:
      shop:
        annotations:
          conditions.api:
            - {field: query-string, queryStringConfig: {values: [{key: version, value: "2"}]}}
            - {field: source-ip, sourceIpConfig: {values: [192.0.2.0/24, 198.51.100.0/24]}}
          conditions.web: null
