# The least that the chart needs.
image:
  repository: registry.example.com/elbow-relay
region: us-east-1
eventBusName: elbow
statusQueueUrl: https://sqs.us-east-1.amazonaws.com/123456789012/elbow-status
mode: enforce
apiServer:
  host: api.internal.example.com
