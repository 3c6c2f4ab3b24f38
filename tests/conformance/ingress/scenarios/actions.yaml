about: A path can answer by itself, or redirect.
steps:
  - step: create
    apply:
      web: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30080}]}
    ingresses:
      shop:
        annotations:
          actions.closed:
            type: fixed-response
            fixedResponseConfig: {statusCode: "503", contentType: text/plain, messageBody: Closed}
          actions.moved:
            type: redirect
            redirectConfig: {statusCode: HTTP_302, host: new.example.com}
        rules:
          shop.example.com: {/closed: closed, /old: moved, /: "web:80"}
  - step: change both
    ingresses:
      shop:
        annotations:
          actions.closed:
            type: fixed-response
            fixedResponseConfig: {statusCode: "410", contentType: application/json, messageBody: "{}"}
          actions.moved:
            type: redirect
            redirectConfig: {statusCode: HTTP_301, path: /new, query: from=old}
