{{- $name := include "elbow-relay.name" . -}}
{{- $enforcing := eq (include "elbow-relay.mode" .) "enforce" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "elbow-relay.clusterMetadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [services, nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if $enforcing }}
  # The cleanup finalizer, the load balancer's address, and the NetworkUnavailable condition.
  - apiGroups: [""]
    resources: [services, services/status, nodes/status]
    verbs: [patch]
  {{- end }}
  {{- if .Values.targetGroupBindings }}
  - apiGroups: [elbv2.k8s.aws]
    resources: [targetgroupbindings]
    verbs: [list, watch]
  {{- if $enforcing }}
  # The finalizer and the conditions.
  - apiGroups: [elbv2.k8s.aws]
    resources: [targetgroupbindings, targetgroupbindings/status]
    verbs: [patch]
  {{- end }}
  {{- end }}
  {{- if .Values.ingresses }}
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, ingressclasses]
    verbs: [list, watch]
  - apiGroups: [elbv2.k8s.aws]
    resources: [ingressclassparams]
    verbs: [list, watch]
  # A class can be for namespaces with certain labels.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  {{- if $enforcing }}
  # The finalizer and the load balancer's address.
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, ingresses/status]
    verbs: [patch]
  {{- end }}
  {{- end }}
  {{- if or .Values.externalServices .Values.targetGroupBindings .Values.ingresses }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  {{- if $enforcing }}
  # The conditions that open readiness gates.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "elbow-relay.clusterMetadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects: {{- include "elbow-relay.subjects" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "elbow-relay.metadata" . | nindent 2 }}
rules:
  # Kubernetes cannot restrict `create` by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "elbow-relay.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects: {{- include "elbow-relay.subjects" . | nindent 2 }}
