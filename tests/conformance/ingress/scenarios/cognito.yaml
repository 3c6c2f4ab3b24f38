about: A login with Cognito comes before the rule's own action, on HTTPS.
steps:
  - step: create
    apply:
      web: {type: NodePort, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30080}]}
    ingresses:
      shop:
        rules: {shop.example.com: {/: "web:80"}}
        annotations:
          certificate-arn: $(cert:one)
          auth-type: cognito
          auth-idp-cognito:
            userPoolARN: arn:aws:cognito-idp:us-east-1:123456789012:userpool/us-east-1_example
            userPoolClientID: shopclient
            userPoolDomain: shop-login
  - step: change the session, and listen on HTTP too
    ingresses:
      shop:
        annotations:
          auth-scope: openid email
          auth-session-timeout: "3600"
          auth-on-unauthenticated-request: deny
          listen-ports: [{HTTP: 80}, {HTTPS: 443}]
  - step: no login
    ingresses:
      shop:
        annotations:
          auth-type: none
