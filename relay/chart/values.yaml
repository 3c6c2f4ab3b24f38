image:
  # Required. Build relay/Dockerfile and push it to a registry that your nodes can reach.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  # sha256:..., used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Required: the stack's region, and its outputs EventBusName and StatusQueueUrl.
region: ""
eventBusName: ""
statusQueueUrl: ""

# Required: the stack's parameter Mode, which is `enforce` or `observe`.
# With `observe`, the relay is not permitted to patch Services, Nodes, Pods, bindings or Ingresses.
# mode:

# These four must equal the stack's parameters LoadBalancerClass, ExternalServices,
# TargetGroupBindings and Ingresses.
loadBalancerClass: ""
# Also lets the relay read every Pod and EndpointSlice, and patch the status of Pods.
externalServices: false
# Gives those rights too, and lets the relay read and patch TargetGroupBindings. Whatever this says,
# `helm install` adds their CRD if the cluster lacks it, unless given --skip-crds. `helm upgrade`
# never does: run `helm show crds CHART | kubectl create -f -`.
targetGroupBindings: false
# Gives the rights over Pods too, and lets the relay read and patch Ingresses, and read their classes
# and the namespaces. The CRD of IngressClassParams is added in the same way.
ingresses: false

# The API server as a node reaches it; its certificate must be valid for this name or address.
# The relay starts before the pod network, so it cannot count on the `kubernetes` Service.
apiServer:
  # Required. Without scheme or port, e.g. api.internal.prod.example.com
  host: ""
  port: 443

# Where /healthz, /readyz and /metrics are served, on the node's own network.
listen:
  # 0.0.0.0 or "::" lets Prometheus, and whatever else can reach the node, read them.
  address: 127.0.0.1
  port: 10270

# A PodMonitor, for the Prometheus Operator. It needs a listen.address other than 127.0.0.1.
podMonitor:
  enabled: false
  # Those that your Prometheus selects by, e.g. release: kube-prometheus-stack
  labels: {}
  # Prometheus's own if empty, e.g. 30s
  interval: ""

# One leads and the others stand by. Each needs a node of its own.
replicas: 2

# Credentials come from the AWS SDK's chain, and need the stack's RelayPolicyArn.
# With none of the following, they are those of the node's instance profile.
serviceAccount:
  # e.g. eks.amazonaws.com/role-arn
  annotations: {}
extraEnv: []
extraEnvFrom: []
# For a projected web identity token, where the webhook that injects one needs pod routes itself.
extraVolumes: []
extraVolumeMounts: []

# With externalServices, targetGroupBindings or ingresses, memory grows with the cluster's pods: for
# 30,000, request 128Mi.
resources:
  requests:
    cpu: 10m
    memory: 64Mi

priorityClassName: system-cluster-critical
podAnnotations: {}
podLabels: {}
nodeSelector:
  kubernetes.io/os: linux
nodeAffinity: {}

# A new cluster's nodes carry these taints until the relay has run. `unreachable` is
# left out, so that a replica moves off a node that has died.
tolerations:
  - {key: node.kubernetes.io/network-unavailable, operator: Exists}
  - {key: node.kubernetes.io/not-ready, operator: Exists}
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  - {key: node-role.kubernetes.io/master, operator: Exists}
  - {key: CriticalAddonsOnly, operator: Exists}
