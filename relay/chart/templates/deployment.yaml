apiVersion: apps/v1
kind: Deployment
metadata: {{- include "elbow-relay.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "elbow-relay.selector" . | nindent 6 }}
  # An old pod goes first: while it holds its node's port, a new one may have nowhere to run.
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        {{- merge (include "elbow-relay.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "elbow-relay.name" . }}
      # Pod routes, and so cluster DNS, work only once the relay has asked for them.
      hostNetwork: true
      dnsPolicy: Default
      # A Service named `elbow` would otherwise add ELBOW_* variables.
      enableServiceLinks: false
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "elbow-relay.selector" . | nindent 18 }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels: {{- include "elbow-relay.selector" . | nindent 20 }}
        {{- with .Values.nodeAffinity }}
        nodeAffinity: {{- toYaml . | nindent 10 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: relay
          image: {{ include "elbow-relay.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          env:
            - name: KUBERNETES_SERVICE_HOST
              value: {{ .Values.apiServer.host | quote }}
            - name: KUBERNETES_SERVICE_PORT
              value: {{ .Values.apiServer.port | quote }}
            - name: AWS_REGION
              value: {{ .Values.region | quote }}
            - name: ELBOW_EVENT_BUS
              value: {{ .Values.eventBusName | quote }}
            - name: ELBOW_STATUS_QUEUE_URL
              value: {{ .Values.statusQueueUrl | quote }}
            - name: ELBOW_MODE
              value: {{ include "elbow-relay.mode" . }}
            {{- with .Values.loadBalancerClass }}
            - name: ELBOW_LOAD_BALANCER_CLASS
              value: {{ quote . }}
            {{- end }}
            {{- if .Values.externalServices }}
            - name: ELBOW_EXTERNAL_SERVICES
              value: "true"
            {{- end }}
            {{- if .Values.ingresses }}
            - name: ELBOW_INGRESSES
              value: "true"
            {{- end }}
            {{- if .Values.targetGroupBindings }}
            - name: ELBOW_TARGET_GROUP_BINDINGS
              value: "true"
            {{- end }}
            - name: ELBOW_LISTEN
              value: {{ include "elbow-relay.listen" .Values.listen | quote }}
            - name: ELBOW_LEASE_NAMESPACE
              value: {{ .Release.Namespace | quote }}
            - name: ELBOW_LEASE_NAME
              value: {{ include "elbow-relay.name" . }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.extraEnvFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: http
              containerPort: {{ .Values.listen.port }}
              hostPort: {{ .Values.listen.port }}
          livenessProbe:
            httpGet:
              path: /healthz
              {{- include "elbow-relay.probeTarget" .Values.listen | nindent 14 }}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              {{- include "elbow-relay.probeTarget" .Values.listen | nindent 14 }}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- with .Values.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .Values.extraVolumeMounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with .Values.extraVolumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
